"""Reads and edits a captured CUDA graph."""

import re
import zlib
from collections.abc import Container, Iterator
from typing import Any

from machmeter.core import Kernel
from machmeter.gpu.driver import bindings, call_driver, driver_is_at_least
from machmeter.gpu.torch_private import demangle

EDGE_DATA_SINCE = 12030  # before CUDA 12.3, every edge is a full dependency
NAMES_SINCE = 12030
LONGEST_NAME = 100


def node_count(graph: int) -> int:
    return int(call_driver("cuGraphGetNodes", graph)[-1])


def has_memcpy(graph: int, among_first: int) -> bool:
    nodes = call_driver("cuGraphGetNodes", graph, among_first)[0] if among_first else ()
    memcpy = bindings().CUgraphNodeType.CU_GRAPH_NODE_TYPE_MEMCPY
    return any(call_driver("cuGraphNodeGetType", node)[0] == memcpy for node in nodes)


def kernels_of(graph: int) -> Iterator[Kernel]:
    """They come in the order of their capture."""
    count = node_count(graph)
    for node in call_driver("cuGraphGetNodes", graph, count)[0] if count else ():
        kind = call_driver("cuGraphNodeGetType", node)[0].name.removeprefix("CU_GRAPH_NODE_TYPE_")
        if kind == "KERNEL":
            yield _kernel(call_driver("cuGraphKernelNodeGetParams", node)[0])
        elif kind in ("MEMCPY", "MEMSET", "GRAPH", "HOST", "CONDITIONAL"):
            yield Kernel(name=kind.lower())


def short_name(mangled: str) -> str:
    """A template's name can run to pages. One that is cut ends in a checksum of the whole."""
    name = re.sub(r"^void |(\w+|\(anonymous namespace\))::", "", demangle(mangled))
    name = re.sub(r"^(\w+)\(.*", r"\1", name)
    if len(name) <= LONGEST_NAME:
        return name
    return f"{name[:LONGEST_NAME]}…{zlib.crc32(name.encode()):08x}"


def _kernel(launch: Any) -> Kernel:
    function = (
        launch.func if int(launch.func) else call_driver("cuKernelGetFunction", launch.kern)[0]
    )

    def attribute(name: str) -> int:
        which = getattr(bindings().CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        return int(call_driver("cuFuncGetAttribute", which, function)[0])

    has_name = driver_is_at_least(NAMES_SINCE)
    return Kernel(
        name=short_name(call_driver("cuFuncGetName", function)[0].decode())
        if has_name
        else "kernel",
        grid=(launch.gridDimX, launch.gridDimY, launch.gridDimZ),
        block=(launch.blockDimX, launch.blockDimY, launch.blockDimZ),
        registers=attribute("NUM_REGS"),
        local_bytes=attribute("LOCAL_SIZE_BYTES"),
        shared_bytes=attribute("SHARED_SIZE_BYTES") + launch.sharedMemBytes,
    )


def last_nodes(stream: int) -> set[int]:
    """The nodes that the next work captured from this stream will depend on."""
    return set(map(int, call_driver("cuStreamGetCaptureInfo", stream)[3] or ()))


def chain_length(graph: int) -> int:
    """How many nodes each wait for the whole of the one before, or 0 if the graph branches."""
    edges = _edges(graph)
    is_chain = len({int(source) for source, _, _ in edges}) == len(edges) == node_count(graph) - 1
    return 1 + sum(not data.type for _, _, data in edges) if is_chain else 0


def wait_in_full_for(graph: int, nodes: Container[int]) -> None:
    """Replaces each programmatic edge that leaves one of the nodes with an ordinary one."""
    for source, target, data in _edges(graph):
        if data.type and int(source) in nodes:
            edge = graph, [source], [target]
            call_driver(_with_edge_data("cuGraphRemoveDependencies"), *edge, [data], 1)
            call_driver(_with_edge_data("cuGraphAddDependencies"), *edge, [type(data)()], 1)


def _edges(graph: int) -> list[tuple[Any, Any, Any]]:
    """Each has its source, its target and its kind. An older driver gives none."""
    function = _with_edge_data("cuGraphGetEdges")
    if not (driver_is_at_least(EDGE_DATA_SINCE) and (count := call_driver(function, graph)[-1])):
        return []
    sources, targets, data, _ = call_driver(function, graph, count)
    return list(zip(sources, targets, data, strict=True))


def _with_edge_data(function: str) -> str:
    return f"{function}_v2" if hasattr(bindings(), f"{function}_v2") else function  # in CUDA 12
