# Parses antibody names, which vendors and tools decorate with prefixes, suffixes, clones and barcodes.

# The CD name of each common protein name, both in upper case without punctuation.
ANTIBODY_ALIASES <- c(
  CD8A = "CD8", CD8ALPHA = "CD8", CD3E = "CD3", CD3EPSILON = "CD3", CD8BETA = "CD8B",
  PD1 = "CD279", PDCD1 = "CD279", PDL1 = "CD274", B7H1 = "CD274", PDL2 = "CD273", B7DC = "CD273", B7H3 = "CD276",
  CTLA4 = "CD152", TIM3 = "CD366", HAVCR2 = "CD366", LAG3 = "CD223", ICOS = "CD278", ICOSL = "CD275", B7H2 = "CD275",
  OX40 = "CD134", OX40L = "CD252", `41BB` = "CD137", GITR = "CD357", BTLA = "CD272", HVEM = "CD270", CD40L = "CD154",
  CCR1 = "CD191", CCR2 = "CD192", CCR3 = "CD193", CCR4 = "CD194", CCR5 = "CD195", CCR6 = "CD196", CCR7 = "CD197",
  CCR8 = "CD198", CCR9 = "CD199", CXCR1 = "CD181", CXCR2 = "CD182", CXCR3 = "CD183", CXCR4 = "CD184",
  CXCR5 = "CD185", CXCR6 = "CD186", CRTH2 = "CD294", IL7RA = "CD127", IL7R = "CD127", IL2RA = "CD25", IL2RB = "CD122",
  IL3RA = "CD123", IL4RA = "CD124", IL6RA = "CD126", IL21R = "CD360", NCAM = "CD56", NCAM1 = "CD56", NKG2D = "CD314",
  NKG2A = "CD159A", NKG2C = "CD159C", NKP46 = "CD335", NKP44 = "CD336", NKP30 = "CD337", `2B4` = "CD244",
  DNAM1 = "CD226", KLRB1 = "CD161", KLRD1 = "CD94", CKIT = "CD117", FLT3 = "CD135", THY1 = "CD90", EPCAM = "CD326",
  ECADHERIN = "CD324", LSELECTIN = "CD62L", PSELECTIN = "CD62P", ESELECTIN = "CD62E", ICAM1 = "CD54", VCAM1 = "CD106",
  PECAM1 = "CD31", LAMP1 = "CD107A", FAS = "CD95", FASL = "CD178", BCMA = "CD269", BAFFR = "CD268", TACI = "CD267",
  BDCA1 = "CD1C", BDCA2 = "CD303", BDCA3 = "CD141", BDCA4 = "CD304", CLEC9A = "CD370", CLEC12A = "CD371",
  DCSIGN = "CD209", SIRPA = "CD172A", CSF1R = "CD115", SIGLEC1 = "CD169", SIGLEC7 = "CD328", SLAMF7 = "CD319",
  SYNDECAN1 = "CD138", LAIR1 = "CD305", TLR2 = "CD282", TLR4 = "CD284", HER2 = "CD340", B220 = "CD45R",
  HLADRA = "HLADR", FCERI = "FCERIA", FCER1A = "FCERIA", TCRALPHABETA = "TCRAB", TCRGAMMADELTA = "TCRGD",
  INTEGRINBETA7 = "INTEGRINB7"
)

# Names whose trailing ".1" or ".2" is an allele or a gene segment, not a number that a tool added.
ALLELE_PATTERN <- "^(CD45|CD90|THY1|NK1|LY5)\\.[12]$|^(TCR|V[ABGD]).*[0-9]\\.[0-9]$"

# A clone mixes letters and digits, as "HIT2" does. Chains, splice variants and phosphosites do too, and are no clones.
CLONE_PATTERN <- "^(?!(CD|V|P[STY])[0-9]|TCR)(?=.*[A-Z])(?=.*[0-9]).{3,}$"

SPECIES_PREFIXES <- c(HU = "human", HUMAN = "human", MS = "mouse", MOUSE = "mouse", RT = "rat", RAT = "rat")

# Returns the keys of each name:
#   spelling  the name without decoration, punctuation or letter case
#   clone     the clone or replicate number, or ""
#   target    the protein, under its CD name where it has one
#   species   the one species that a prefix names, or ""
parse_antibodies <- function(names) {
  replace_all <- function(x, pattern, replacement = "") gsub(pattern, replacement, x, perl = TRUE)
  text <- chartr("\u03b1\u03b2\u03b3\u03b4\u03b5", "ABGDE", convert_to_upper_case(make_feature_key(names)))
  # BD AbSeq: "CD4:SK3|CD4|AHS0032|pAbO".
  text <- replace_all(text, "[-.][^-.]+[-.]A[HM][SM][0-9]{4}[-.]PABO$")
  stem <- replace_all(text, "^((ADT|PROT|PROTEIN|AB|CITE|ANTI|HUMAN|MOUSE|RAT|(HU|MS|RT)+|[ABCD][0-9]{4})[-./: ]+)+")
  species <- vapply(strsplit(substring(text, 1, nchar(text) - nchar(stem)), "[-./: ]+"), function(prefixes) {
    named <- unique(SPECIES_PREFIXES[intersect(prefixes, names(SPECIES_PREFIXES))])
    if (length(named) == 1) named else ""
  }, "")
  # BioLegend's panels write dots within a name, so what follows an underscore is the clone: "Hu.HLA.DR_L243".
  is_biolegend <- grepl("^(HU|MS|RT)+\\.[^-]+-", text) & !grepl("TCR", text, fixed = TRUE)
  text <- stem
  suffix <- "TOTAL.?SEQ(.?[ABCD])?|ABSEQ|PABO|ADT|PROT|PROTEIN|ANTIBODY|CITE|\\(AB\\)|[ACGT]{8,}|[ABCD][0-9]{4}"
  text <- replace_all(text, paste0("([-.: ]+(", suffix, "))+(?=(\\.[0-9])?$)"))
  # "CD3.1" and "CD31" differ, so a separator between digits is kept.
  compact <- function(x) replace_all(replace_all(x, "(?<=[0-9])[^A-Z0-9]+(?=[0-9])", "\t"), "[^A-Z0-9\t]")
  make_key <- function(x) chartr("\t", ".", compact(x))
  resolve_alias <- function(key) ifelse(key %in% names(ANTIBODY_ALIASES), ANTIBODY_ALIASES[key], key)
  spelling <- make_key(text)

  is_biolegend <- is_biolegend & grepl("-.{2}", text) & !spelling %in% names(ANTIBODY_ALIASES)
  is_numbered <- grepl("\\.[0-9]$|^CD[0-9]+[A-Z]*-[0-9]$", text) & !is_biolegend &
    !spelling %in% names(ANTIBODY_ALIASES) & !grepl(ALLELE_PATTERN, spelling) &
    !grepl("^(TCR|SIGLEC|GALECTIN|NOTCH|TIM).*[2-9]$", spelling)
  clone <- ifelse(is_numbered, substring(text, nchar(text)), "")
  text[is_numbered] <- substring(text[is_numbered], 1, nchar(text[is_numbered]) - 2)
  target <- resolve_alias(make_key(text))

  # A second part is a synonym ("CD197-CCR7", "PD-1 (CD279)") or a clone ("CD4:SK3").
  separator <- ifelse(grepl("[:(]", text), "[:(]", ifelse(is_biolegend, "-", "[-. /]"))
  position <- unlist(Map(regexpr, separator, text), use.names = FALSE)
  first <- resolve_alias(make_key(substring(text, 1, position - 1)))
  second <- make_key(substring(text, position + 1))
  is_synonym <- position > 0 & first == resolve_alias(second)
  has_clone_suffix <- is_biolegend | startsWith(first, "CD") & grepl(CLONE_PATTERN, second, perl = TRUE)
  is_clone <- position > 0 & !is_synonym & (grepl(":", text, fixed = TRUE) | has_clone_suffix)
  target[is_synonym | is_clone] <- first[is_synonym | is_clone]
  clone[is_clone] <- second[is_clone]
  # Names in other scripts have no key but themselves.
  has_no_key <- !nzchar(target) | grepl("[^ -~]", text, perl = TRUE)
  spelling[has_no_key] <- target[has_no_key] <- make_feature_key(names[has_no_key])
  list(spelling = spelling, clone = clone, target = unname(target), species = species)
}

looks_like_antibody <- function(names) {
  grepl("total.?seq|abseq|pAbO|^(adt|prot)[-_.]|[-_.](adt|prot)$", names, ignore.case = TRUE) |
    grepl("^(CD[0-9]|HLA|TCR|IG[ADEGM])", parse_antibodies(names)$target)
}
