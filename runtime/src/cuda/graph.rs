//! A CUDA graph with explicit kernel nodes.

use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys;

use super::driver::{Context, check};
use crate::DeviceError;

/// The most blocks along a grid's first axis.
const MAX_BLOCKS: u64 = i32::MAX as u64;

pub(super) type Node = sys::CUgraphNode;

pub(super) struct GraphBuilder {
    context: Arc<Context>,
    handle: sys::CUgraph,
}

impl GraphBuilder {
    pub(super) fn new(context: &Arc<Context>) -> Result<Self, DeviceError> {
        context.bind()?;
        let mut handle = ptr::null_mut();
        // SAFETY: the pointer is to one handle.
        check(unsafe { sys::cuGraphCreate(&mut handle, 0) }, "make a graph")?;
        Ok(Self { context: context.clone(), handle })
    }

    /// # Safety
    /// `function` takes one pointer. It and all that it reaches through `records` outlive the finished graph. `after`
    /// holds distinct nodes of this graph.
    pub(super) unsafe fn kernel(
        &mut self,
        function: sys::CUfunction,
        (blocks, threads): (u64, u32),
        mut records: u64,
        after: &[Node],
    ) -> Result<Node, DeviceError> {
        if blocks > MAX_BLOCKS {
            return Err(DeviceError("a launch is too large for one CUDA grid".into()));
        }
        self.context.bind()?;
        let mut arguments = [(&raw mut records).cast()];
        let parameters = sys::CUDA_KERNEL_NODE_PARAMS {
            func: function,
            gridDimX: blocks as u32,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: 0,
            kernelParams: arguments.as_mut_ptr(),
            extra: ptr::null_mut(),
            kern: ptr::null_mut(),
            ctx: ptr::null_mut(),
        };
        let (mut node, edges) = (ptr::null_mut(), if after.is_empty() { ptr::null() } else { after.as_ptr() });
        // SAFETY: the caller vouches for the function and the edges. The driver copies the argument before it returns.
        let status = unsafe { sys::cuGraphAddKernelNode_v2(&mut node, self.handle, edges, after.len(), &parameters) };
        check(status, "add a kernel to the graph")?;
        Ok(node)
    }

    /// Uploads the graph too, so that its first run is no slower than the others.
    pub(super) fn finish(self) -> Result<Graph, DeviceError> {
        const DOING: &str = "prepare the graph";
        self.context.bind()?;
        let mut handle = ptr::null_mut();
        // SAFETY: the graph is live. The executable is a copy, which outlasts it.
        check(unsafe { sys::cuGraphInstantiateWithFlags(&mut handle, self.handle, 0) }, DOING)?;
        let graph = Graph { context: self.context.clone(), handle };
        // SAFETY: the executable and the stream are live.
        self.context.complete(DOING, |stream| check(unsafe { sys::cuGraphUpload(handle, stream) }, DOING))?;
        Ok(graph)
    }
}

impl Drop for GraphBuilder {
    fn drop(&mut self) {
        // SAFETY: the graph is live, and is not used again.
        unsafe { sys::cuGraphDestroy(self.handle) };
    }
}

pub(super) struct Graph {
    context: Arc<Context>,
    handle: sys::CUgraphExec,
}

// SAFETY: any thread that has bound its context may launch a graph, one thread at a time.
unsafe impl Send for Graph {}

impl Graph {
    pub(super) fn run(&mut self) -> Result<(), DeviceError> {
        const DOING: &str = "run the graph";
        // SAFETY: whoever added each node vouched that its kernel and memory outlive this graph.
        self.context.complete(DOING, |stream| check(unsafe { sys::cuGraphLaunch(self.handle, stream) }, DOING))
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        if self.context.bind().is_ok() {
            // SAFETY: the executable is live and idle.
            unsafe { sys::cuGraphExecDestroy(self.handle) };
        }
    }
}
