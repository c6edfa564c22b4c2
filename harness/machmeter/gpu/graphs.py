"""Reads and edits a captured CUDA graph."""

from collections.abc import Container

from machmeter.gpu.driver import bindings, call_driver, driver_is_at_least

EDGE_DATA_SINCE = 12030  # before CUDA 12.3, every edge is a full dependency


def node_count(graph: int) -> int:
    return int(call_driver("cuGraphGetNodes", graph)[-1])


def has_memcpy(graph: int, among_first: int) -> bool:
    nodes = call_driver("cuGraphGetNodes", graph, among_first)[0] if among_first else ()
    memcpy = bindings().CUgraphNodeType.CU_GRAPH_NODE_TYPE_MEMCPY
    return any(call_driver("cuGraphNodeGetType", node)[0] == memcpy for node in nodes)


def last_nodes(stream: int) -> set[int]:
    """The nodes that the next work captured from this stream will depend on."""
    return set(map(int, call_driver("cuStreamGetCaptureInfo", stream)[3] or ()))


def wait_in_full_for(graph: int, nodes: Container[int]) -> None:
    """Replaces each programmatic edge that leaves one of the nodes with an ordinary one."""
    if not driver_is_at_least(EDGE_DATA_SINCE):
        return
    suffix = "_v2" if hasattr(bindings(), "cuGraphGetEdges_v2") else ""  # as CUDA 12 names them
    if not (count := call_driver(f"cuGraphGetEdges{suffix}", graph)[-1]):
        return
    *edges, _ = call_driver(f"cuGraphGetEdges{suffix}", graph, count)
    for source, target, data in zip(*edges, strict=True):
        if data.type and int(source) in nodes:
            edge = graph, [source], [target]
            call_driver(f"cuGraphRemoveDependencies{suffix}", *edge, [data], 1)
            call_driver(f"cuGraphAddDependencies{suffix}", *edge, [type(data)()], 1)
