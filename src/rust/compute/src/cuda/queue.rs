//! Submits commands to the device, and replays repeated training steps as CUDA graphs.
//!
//! After `begin_step`, commands are buffered, and submitted several steps at a time. Values that change between
//! steps (batch indices, learning rates, random keys) are uploaded in one parameter buffer, so the commands
//! themselves repeat. A command sequence is captured on its second occurrence, and its graph is replayed only for
//! an identical sequence.

use std::sync::Arc;

use super::Statistics;
use super::device::*;
use super::schedule::schedule_commands;
use crate::{Error, Result};

/// Even, so that buffers that are swapped at every step have the same roles in every graph.
pub const STEPS_PER_GRAPH: usize = 16;
const MAX_PENDING_COMMANDS: usize = 4096;
const MAX_CACHED_SEQUENCES: usize = 32;
/// The capacity of the parameter buffer, in 32-bit words.
pub const MAX_STEP_PARAMETERS: usize = MAX_TRANSFER_BYTES / size_of::<u32>();
/// Commands use the workspaces in rotation, so that this many can run concurrently.
const WORKSPACE_COUNT: usize = 4;
/// The number of split-K counters of each workspace.
pub const COUNTER_COUNT: usize = 2048;
const MAX_BATCHED_TASKS: u32 = 32;

/// Scratch memory for one command.
#[derive(Clone, Copy)]
pub struct Workspace {
    pub memory: Address,
    /// `COUNTER_COUNT` integers, which are zero before and after each command.
    pub counters: Address,
}

pub struct Queue {
    device: Arc<dyn Device>,
    /// The first error. No command is submitted after it.
    error: Option<Error>,
    /// The allocations that `Drop` frees.
    allocations: Vec<Address>,
    workspaces: Vec<Workspace>,
    parameter_buffer: Address,
    pending: PendingCommands,
    /// Submitted command sequences, each with its graph once it has been captured.
    graph_cache: Vec<(Vec<Command>, Option<GraphHandle>)>,
    supports_graphs: bool,
    /// Whether a graph's independent commands may run concurrently.
    pub is_scheduled: bool,
    pub statistics: Statistics,
    /// Allocations beyond this many bytes of device memory go to mapped host memory.
    pub device_memory_limit: usize,
    device_byte_count: usize,
}

#[derive(Default)]
struct PendingCommands {
    commands: Vec<Command>,
    step_parameters: Vec<u32>,
    step_count: usize,
    workspace_use_count: usize,
}

impl Queue {
    pub fn new(device: Arc<dyn Device>) -> Result<Self> {
        let mut queue = Self {
            device,
            error: None,
            allocations: Vec::new(),
            workspaces: Vec::new(),
            parameter_buffer: 0,
            pending: PendingCommands::default(),
            graph_cache: Vec::new(),
            supports_graphs: true,
            is_scheduled: true,
            statistics: Statistics::default(),
            device_memory_limit: usize::MAX,
            device_byte_count: 0,
        };
        queue.parameter_buffer = queue.allocate_internal(MAX_TRANSFER_BYTES)?;
        for _ in 0..WORKSPACE_COUNT {
            let zeros = [0; COUNTER_COUNT * size_of::<u32>()];
            let (memory, counters) =
                (queue.allocate_internal(WORKSPACE_BYTES)?, queue.allocate_internal(zeros.len())?);
            queue.device.upload(counters, &zeros)?;
            queue.workspaces.push(Workspace { memory, counters });
        }
        Ok(queue)
    }

    fn allocate_internal(&mut self, byte_count: usize) -> Result<Address> {
        let address = self.device.allocate(byte_count, MemoryKind::Device)?;
        let address = address.ok_or_else(|| Error::Device("The GPU has no free memory.".into()))?;
        self.allocations.push(address);
        Ok(address)
    }

    pub fn fail(&mut self, error: Error) {
        self.error.get_or_insert(error);
    }

    /// Submits the pending commands, and returns the first error so far.
    pub fn flush_and_check(&mut self) -> Result<()> {
        self.flush();
        self.error.clone().map_or(Ok(()), Err)
    }

    /// Allocates device memory. If that is exhausted, kernels stream the buffer from mapped host memory.
    pub fn allocate(&mut self, byte_count: usize) -> Result<(Address, MemoryKind)> {
        self.flush_and_check()?;
        if self.device_byte_count + byte_count <= self.device_memory_limit
            && let Some(address) = self.device.allocate(byte_count, MemoryKind::Device)?
        {
            self.device_byte_count += byte_count;
            return Ok((address, MemoryKind::Device));
        }
        let Some(address) = self.device.allocate(byte_count, MemoryKind::MappedHost)? else {
            let [requested, allocated] =
                [byte_count, self.device_byte_count].map(|count| count.div_ceil(1_000_000));
            return Err(Error::Device(format!(
                "Neither the GPU nor pinned host memory has {requested} MB free. This job holds {allocated} MB \
                 on the GPU."
            )));
        };
        self.statistics.mapped_host_byte_count += byte_count;
        Ok((address, MemoryKind::MappedHost))
    }

    pub fn free(&mut self, address: Address, byte_count: usize, kind: MemoryKind) {
        self.flush();
        self.clear_graph_cache();
        if kind == MemoryKind::Device {
            self.device_byte_count -= byte_count;
        }
        if let Err(error) = self.device.free(address, kind) {
            self.fail(error);
        }
    }

    pub fn begin_step(&mut self) {
        if self.pending.step_count == STEPS_PER_GRAPH {
            self.flush();
        }
        self.pending.step_count += 1;
    }

    /// If there are `step_parameters`, a pointer to them becomes the kernel's last argument.
    pub fn launch(
        &mut self,
        kernel: &'static str,
        block_count: u32,
        mut arguments: Vec<Argument>,
        step_parameters: &[u32],
    ) {
        if block_count == 0 {
            return;
        }
        if !step_parameters.is_empty() {
            arguments.push(self.append_step_parameters(step_parameters));
        }
        self.push(Command::Launch { kernel, block_count, arguments, indirect_accesses: Vec::new() });
    }

    /// Launches `kernel(task_count, tasks)`, and merges consecutive calls on distinct buffers into one launch.
    /// A task is the addresses of its `buffers`, then its `parameters`, then the index of its first block.
    pub fn launch_batched(
        &mut self,
        kernel: &'static str,
        block_count: u32,
        buffers: &[Argument],
        parameters: &[u32],
    ) {
        let addresses: Vec<u64> = buffers.iter().map(|buffer| buffer.to_bits()).collect();
        let build_task =
            |first_block| [bytemuck::cast_slice(&addresses), parameters, &[first_block]].concat();
        let task = build_task(0);
        assert!(task.len().is_multiple_of(2), "tasks must keep their pointers aligned");
        let PendingCommands { commands, step_parameters, .. } = &mut self.pending;
        if let Some(Command::Launch { kernel: last_kernel, block_count: total, arguments, indirect_accesses }) =
            commands.last_mut()
            && *last_kernel == kernel
            && let Argument::Integer(task_count @ ..MAX_BATCHED_TASKS) = &mut arguments[0]
            && step_parameters.len() + task.len() <= MAX_STEP_PARAMETERS
            && indirect_accesses.iter().all(|access| !addresses.contains(&access.to_bits()))
        {
            step_parameters.extend(build_task(*total));
            indirect_accesses.extend(buffers);
            *task_count += 1;
            *total += block_count;
        } else if block_count > 0 {
            let arguments = vec![Argument::Integer(1), self.append_step_parameters(&task)];
            self.push(Command::Launch {
                kernel,
                block_count,
                arguments,
                indirect_accesses: buffers.to_vec(),
            });
        }
    }

    pub fn get_next_workspace(&mut self) -> Workspace {
        self.pending.workspace_use_count += 1;
        self.workspaces[self.pending.workspace_use_count % WORKSPACE_COUNT]
    }

    pub fn push_gemm(&mut self, gemm: Gemm) {
        let workspace = self.get_next_workspace().memory;
        self.push(Command::Gemm { gemm, workspace });
    }

    /// Returns an 8-byte-aligned pointer to the `words`.
    fn append_step_parameters(&mut self, words: &[u32]) -> Argument {
        if self.pending.step_parameters.len().next_multiple_of(2) + words.len() > MAX_STEP_PARAMETERS {
            self.flush();
        }
        let step_parameters = &mut self.pending.step_parameters;
        step_parameters.resize(step_parameters.len().next_multiple_of(2), 0);
        let address = self.parameter_buffer + size_of_val(&step_parameters[..]) as u64;
        step_parameters.extend_from_slice(words);
        Argument::Reads(address)
    }

    fn push(&mut self, command: Command) {
        self.pending.commands.push(command);
        if self.pending.step_count == 0 || self.pending.commands.len() == MAX_PENDING_COMMANDS {
            self.flush();
        }
    }

    fn flush(&mut self) {
        let pending = std::mem::take(&mut self.pending);
        if self.error.is_none() && !pending.commands.is_empty() {
            self.error = self.submit(pending).err();
        }
    }

    fn submit(
        &mut self,
        PendingCommands { commands, step_parameters, step_count, .. }: PendingCommands,
    ) -> Result<()> {
        if !step_parameters.is_empty() {
            self.device.upload(self.parameter_buffer, bytemuck::cast_slice(&step_parameters))?;
        }
        self.statistics.command_count += commands.len();
        if step_count > 0
            && let Some(graph) = self.find_or_capture_graph(&commands)
        {
            self.statistics.graph_launch_count += 1;
            return self.device.launch_graph(graph);
        }
        commands.iter().try_for_each(|command| self.device.execute(command))
    }

    /// A first occurrence is never captured, which also lets cuBLAS load its kernels outside a capture.
    fn find_or_capture_graph(&mut self, commands: &[Command]) -> Option<GraphHandle> {
        let Some((_, graph)) = self.graph_cache.iter_mut().find(|(cached, _)| cached == commands) else {
            if self.graph_cache.len() == MAX_CACHED_SEQUENCES {
                self.clear_graph_cache();
            }
            self.graph_cache.push((commands.to_vec(), None));
            return None;
        };
        if graph.is_none() && self.supports_graphs {
            let schedule = if self.is_scheduled {
                schedule_commands(commands)
            } else {
                vec![NodeSchedule::default(); commands.len()]
            };
            // Without graphs the results are the same, only slower.
            *graph = self.device.capture_graph(commands, &schedule).ok();
            self.supports_graphs = graph.is_some();
        }
        *graph
    }

    fn clear_graph_cache(&mut self) {
        self.graph_cache
            .drain(..)
            .filter_map(|(_, graph)| graph)
            .for_each(|graph| self.device.destroy_graph(graph));
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.clear_graph_cache();
        for &address in &self.allocations {
            // The job has ended, so an error cannot be reported.
            let _ = self.device.free(address, MemoryKind::Device);
        }
    }
}
