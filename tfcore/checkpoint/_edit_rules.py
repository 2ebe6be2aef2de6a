"""Applies the `rename` and `drop` rules of `rewrite_checkpoint` to tensor names or to a graph."""

import fnmatch
import operator
from collections.abc import Collection, Iterable, Mapping

from tfcore._suggestions import format_suggestions
from tfcore.checkpoint._object_graph import (
    ATTRIBUTES_SEPARATOR,
    OBJECT_GRAPH_KEY,
    SLOT_SEPARATOR,
    VALUE_SUFFIX,
    ObjectGraph,
    escape_name,
    split_path,
    unescape_path,
)
from tfcore.errors import InvalidArgumentError

__all__ = ["EditRules"]


class EditRules:
    """Validated rules. All of them refer to the source, so their order does not matter."""

    def __init__(self, rename: Mapping[str, str] | None, drop: Iterable[str]) -> None:
        if rename is not None and not isinstance(rename, Mapping):
            raise TypeError(f"rename must be a mapping of paths, got {type(rename).__name__}")
        self._rename = {
            _normalize_rule("rename", old_path): _normalize_rule("rename", new_path)
            for old_path, new_path in (rename or {}).items()
        }
        drop_rules = [drop] if isinstance(drop, str) else drop
        self._drop = [_normalize_rule("drop", rule) for rule in drop_rules]
        if "" in self._drop:
            raise InvalidArgumentError("drop must not contain the root path ''")

    def apply_to_names(self, names: Collection[str]) -> dict[str, str]:
        """Return the new name of each tensor that remains, in a checkpoint without a graph."""
        paths = {path for name in names for path in _list_ancestors(name)}
        return _check_unique(_edit_names(names, self._rename, self._drop, paths))

    def apply_to_graph(
        self, graph: ObjectGraph, names: Collection[str]
    ) -> tuple[dict[str, str], bytes]:
        """Edit `graph`. Return the new name of each remaining tensor, and the serialized graph."""
        key_by_name = graph.match_tensors(names)
        source_paths = graph.compute_paths()
        moves = {
            rule: edge for rule in self._rename if (edge := _find_edge(graph, rule)) is not None
        }
        dropped_ids = {
            rule: node_id
            for rule in self._drop
            if (node_id := _find_node(graph, rule, source_paths)) is not None
        }
        # The other rules can only apply to tensors that are outside the graph.
        new_names = _edit_names(
            [name for name in names if name not in key_by_name and name != OBJECT_GRAPH_KEY],
            {rule: path for rule, path in self._rename.items() if rule not in moves},
            [rule for rule in self._drop if rule not in dropped_ids],
            map(unescape_path, source_paths.values()),
        )
        excluded_ids = set(dropped_ids.values())
        self._edit_edges(graph, moves, excluded_ids)
        paths = graph.compute_paths(excluded_ids)
        new_keys = _update_keys(graph, paths, is_edited=bool(moves or dropped_ids))
        for name, key in key_by_name.items():
            if key in new_keys:
                new_names[name] = new_keys[key] + name.removeprefix(key)
        new_names = {name: new_names[name] for name in names if name in new_names}
        return _check_unique(new_names), graph.serialize(paths)

    def _edit_edges(
        self, graph: ObjectGraph, moves: dict[str, tuple[int | None, str]], dropped_ids: set[int]
    ) -> None:
        """Remove the edges that are moved or lead to `dropped_ids`, then add the new edges."""
        moved_ids = {rule: _get_target(graph, edge) for rule, edge in moves.items()}
        for rule, (parent_id, name) in moves.items():
            if moved_ids[rule] in dropped_ids:
                raise InvalidArgumentError(f"{rule!r} is in rename, but drop removes that object")
            if parent_id is None:
                graph.root_id = graph.add_node()
            else:
                graph.children[parent_id].pop(name, None)
        for parent_id, edges in enumerate(graph.children):
            graph.children[parent_id] = {
                name: child_id for name, child_id in edges.items() if child_id not in dropped_ids
            }
        destinations = {rule: _split_rule(self._rename[rule]) for rule in moves}
        for rule in sorted(moves, key=lambda rule: len(destinations[rule])):  # Parents first.
            node_id = moved_ids[rule]
            if names := destinations[rule]:
                parent_id = graph.get_or_create_node(names[:-1])
                _add_edges(graph, parent_id, {names[-1]: node_id}, rule)
            else:
                _add_edges(graph, node_id, graph.children[graph.root_id], rule)
                graph.nodes[node_id].MergeFrom(graph.nodes[graph.root_id])
                graph.slots.setdefault(node_id, []).extend(graph.slots.pop(graph.root_id, ()))
                graph.root_id = node_id


def _normalize_rule(parameter: str, rule: object) -> str:
    if not isinstance(rule, str):
        raise TypeError(f"each path in {parameter} must be a str, got {rule!r}")
    return rule.rstrip("/")


def _split_rule(rule: str) -> list[str]:
    """Return the attribute names in a destination, which is a path or an escaped variable key."""
    if rule.endswith(VALUE_SUFFIX):
        return split_path(rule.removesuffix(VALUE_SUFFIX))
    return rule.split("/") if rule else []


def _find_edge(graph: ObjectGraph, rule: str) -> tuple[int | None, str] | None:
    """Return the parent id and name of the last edge on the path `rule`. The root has no parent.

    The search backtracks, because an unescaped attribute name may contain `/`.
    """
    if not (path := rule.removesuffix(VALUE_SUFFIX)):
        return None, ""
    stack, visited = [(graph.root_id, path)], set()
    while stack:
        parent_id, remainder = state = stack.pop()
        if state in visited:
            continue
        visited.add(state)
        for name, child_id in graph.children[parent_id].items():
            for candidate in name, escape_name(name):
                if remainder == candidate:
                    return parent_id, name
                if remainder.startswith(candidate + "/"):
                    stack.append((child_id, remainder[len(candidate) + 1 :]))
    return None


def _get_target(graph: ObjectGraph, edge: tuple[int | None, str]) -> int:
    parent_id, name = edge
    return graph.root_id if parent_id is None else graph.children[parent_id][name]


def _find_node(graph: ObjectGraph, rule: str, paths: Mapping[int, str]) -> int | None:
    """Return the id of the object or optimizer slot at the path `rule`."""
    if SLOT_SEPARATOR in rule:
        slot_path = unescape_path(rule.removesuffix(VALUE_SUFFIX))
        return next((key for key, path in paths.items() if unescape_path(path) == slot_path), None)
    edge = _find_edge(graph, rule)
    return None if edge is None else _get_target(graph, edge)


def _add_edges(graph: ObjectGraph, parent_id: int, edges: Mapping[str, int], rule: str) -> None:
    existing_edges = graph.children[parent_id]
    for name, child_id in edges.items():
        if existing_edges.get(name, child_id) != child_id:
            raise InvalidArgumentError(
                f"rename rule {rule!r}: the destination already has an attribute {name!r}; drop or "
                "rename that object too"
            )
    # The order of the edges breaks ties between equally short paths. Node ids follow the original
    # order, and a new name precedes another name for the same object.
    all_edges = [*edges.items(), *existing_edges.items()]
    graph.children[parent_id] = dict(sorted(all_edges, key=operator.itemgetter(1)))


def _update_keys(graph: ObjectGraph, paths: Mapping[int, str], is_edited: bool) -> dict[str, str]:
    """Derive the keys of the nodes in `paths` from their paths. Return the new key of each key."""
    new_keys: dict[str, str] = {}
    for node_id, path in paths.items():
        for attribute in graph.nodes[node_id].attributes:
            key = attribute.checkpoint_key
            _, separator, suffix = key.rpartition(ATTRIBUTES_SEPARATOR)
            new_key = path + separator + suffix if separator and is_edited else key
            attribute.checkpoint_key = new_keys.setdefault(key, new_key)
    return new_keys


def _list_ancestors(name: str) -> list[str]:
    """Return `name` and each of its prefixes that is followed by `/`, longest first, then ""."""
    parts = name.split("/")
    return ["/".join(parts[:count]) for count in range(len(parts), -1, -1)]


def _edit_names(
    names: Collection[str], rename: Mapping[str, str], drop: list[str], known_paths: Iterable[str]
) -> dict[str, str]:
    """Return the new name of each name that remains. `known_paths` supplies suggestions."""
    ancestors = {name: _list_ancestors(name) for name in names}
    paths = {path for name_ancestors in ancestors.values() for path in name_ancestors}
    for rule in rename:
        if rule not in paths:
            raise _make_unmatched_error("rename", rule, known_paths)
    dropped_paths: set[str] = set()
    for rule in drop:
        matches = (
            [rule] if rule in paths else [p for p in paths if p and fnmatch.fnmatchcase(p, rule)]
        )
        if not matches:
            raise _make_unmatched_error("drop", rule, known_paths)
        dropped_paths.update(matches)
    new_names = {}
    for name in names:
        if dropped_paths.isdisjoint(ancestors[name]):
            new_names[name] = name
            if (old_path := next((p for p in ancestors[name] if p in rename), None)) is not None:
                remainder = name.removeprefix(old_path).removeprefix("/")
                new_names[name] = "/".join(filter(None, [rename[old_path], remainder]))
    return new_names


def _make_unmatched_error(parameter: str, rule: str, paths: Iterable[str]) -> InvalidArgumentError:
    hint = format_suggestions(rule, sorted(filter(None, paths)))
    if "*" in rule:
        hint = f" (globs are supported only in drop, for tensors outside an object graph){hint}"
    return InvalidArgumentError(f"{parameter} rule {rule!r} matches nothing in the source{hint}")


def _check_unique(new_names: dict[str, str]) -> dict[str, str]:
    old_names: dict[str, str] = {}
    for name, new_name in new_names.items():
        if old_names.setdefault(new_name, name) != name:
            raise InvalidArgumentError(
                f"rename maps both {old_names[new_name]!r} and {name!r} to {new_name!r}"
            )
    return new_names
