# The fraction of peak-gene pairs of `snare_cortex` with p < 0.05, by distance, in real and in shuffled cells.
# Usage: Rscript links.R
source(file.path(dirname(sub("^--file=", "", grep("^--file=", commandArgs(), value = TRUE))), "sets.R"))
library(neuromdavis)

# The sets have no annotation, so a gene spans the peaks that the source of `cortex_snatac` assigns to it.
links <- read_set("cortex_snatac")$links
annotation <- data.frame(read.table(text = links$peak, sep = "-", col.names = c("seqnames", "start", "end")),
                         gene_name = links$gene)
real <- shuffled <- read_set("snare_cortex")$counts
set.seed(1)
colnames(shuffled$RNA) <- sample(colnames(shuffled$RNA))

score_links <- function(counts) {
  table <- suppressWarnings(classes = "neuromdavis_skill_warning", {
    ExplainPrediction(TrainModalityModel(counts, "ATAC", "RNA", "ridge", annotation = annotation, verbose = FALSE))
  })
  distance <- cut(table$distance, c(-1, 0, 5e4, 5e5), c("in the gene", "to 50 kb", "to 500 kb"))
  c(pairs = nrow(table), all = mean(table$p.value < 0.05), tapply(table$p.value < 0.05, distance, mean))
}
print(round(rbind(real = score_links(real), shuffled = score_links(shuffled)), 3))
