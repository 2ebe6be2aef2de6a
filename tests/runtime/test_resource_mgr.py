import gc
import threading
import time
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.threads import run_in_threads
from tfcore.errors import AlreadyExistsError, InvalidArgumentError, NotFoundError
from tfcore.runtime import ResourceMgr


class Table:
    resource_type_name = "Table"

    def debug_string(self):
        return "a table"


class SortedTable(Table):
    pass


@pytest.fixture
def manager():
    return ResourceMgr()


def test_resources_are_keyed_by_container_class_and_name(manager):
    keys = [("a", "x", Table), ("b", "x", Table), ("a", "y", Table), ("a", "x", list)]
    resources = [cls() for _, _, cls in keys]
    for (container, name, _), resource in zip(keys, resources, strict=True):
        manager.create(container, name, resource)
    assert [id(manager.lookup(*key)) for key in keys] == list(map(id, resources))


def test_create_does_not_substitute_default_container(manager):
    manager.create("", "x", Table())
    assert manager.default_container == "localhost"
    with pytest.raises(NotFoundError, match="'localhost' does not exist: no such"):
        manager.lookup("localhost", "x", Table)


def test_lookup_requires_exact_class(manager):
    table = SortedTable()
    manager.create("c", "x", table)
    with pytest.raises(NotFoundError, match=r"that name is stored with type .*\.SortedTable"):
        manager.lookup("c", "x", Table)
    manager.create("c", "x", table, type=Table)
    assert manager.lookup("c", "x", Table) is table


def test_create_rejects_duplicate(manager):
    manager.create("c", "x", [1])
    with pytest.raises(AlreadyExistsError, match=r"'x' of type builtins\.list in container 'c'"):
        manager.create("c", "x", [2])
    assert manager.lookup("c", "x", list) == [1]


def test_delete_preserves_container_and_other_classes(manager):
    manager.create("c", "x", [])
    manager.create("c", "x", 0)
    manager.delete("c", "x", list)
    assert manager.lookup("c", "x", int) == 0
    manager.delete("c", "x", int)
    with pytest.raises(NotFoundError, match=r"does not exist$"):
        manager.delete("c", "x", int)


def test_cleanup_removes_one_container(manager):
    manager.create("a", "x", 1)
    manager.create("b", "x", 2)
    manager.cleanup("a")
    manager.cleanup("unknown")
    assert manager.lookup("b", "x", int) == 2
    with pytest.raises(NotFoundError, match="no such container"):
        manager.lookup("a", "x", int)


REMOVAL_OPERATIONS = {
    "delete": lambda manager: manager.delete("c", "x", Table),
    "cleanup": lambda manager: manager.cleanup("c"),
    "clear": ResourceMgr.clear,
    "close": ResourceMgr.close,
}


@pytest.mark.parametrize("operation_name", REMOVAL_OPERATIONS)
def test_removed_resource_stays_alive_while_referenced(manager, operation_name):
    table = manager.lookup_or_create("c", "x", Table, Table)
    weak_reference = weakref.ref(table)
    REMOVAL_OPERATIONS[operation_name](manager)
    assert weak_reference() is table
    del table
    assert weak_reference() is None


@pytest.mark.parametrize("operation_name", REMOVAL_OPERATIONS)
def test_finalizer_runs_without_lock(manager, operation_name):
    finished = []

    def close_from_another_thread():
        thread = threading.Thread(target=manager.close)
        thread.start()
        thread.join(10)
        finished.append(not thread.is_alive())

    weakref.finalize(manager.lookup_or_create("c", "x", Table, Table), close_from_another_thread)
    REMOVAL_OPERATIONS[operation_name](manager)
    assert finished == [True]


def test_lookup_or_create_skips_creator_if_resource_exists(manager):
    first = manager.lookup_or_create("c", "x", list, list)
    assert manager.lookup_or_create("c", "x", list, pytest.fail) is first


def test_lookup_or_create_stores_nothing_if_creator_fails(manager):
    with pytest.raises(ZeroDivisionError):
        manager.lookup_or_create("c", "x", float, lambda: 1 / 0)
    with pytest.raises(TypeError, match=r"instance of builtins\.float, got None"):
        manager.lookup_or_create("c", "x", float, lambda: None)
    with pytest.raises(NotFoundError, match="no such container"):
        manager.lookup("c", "x", float)
    assert manager.lookup_or_create("c", "x", float, lambda: 1.5) == 1.5


def test_creator_does_not_block_other_keys(manager):
    def create_resource():
        with ThreadPoolExecutor(1) as pool:
            return [pool.submit(manager.lookup_or_create, "c", "child", int, lambda: 7).result()]

    assert manager.lookup_or_create("c", "parent", list, create_resource) == [7]


def test_lookup_or_create_preserves_resource_created_concurrently(manager):
    def create_resource():
        manager.create("c", "x", ["first"])
        return ["second"]

    assert manager.lookup_or_create("c", "x", list, create_resource) == ["first"]


def test_lookup_or_create_raises_if_closed_during_creator(manager):
    with pytest.raises(InvalidArgumentError, match="closed"):
        manager.lookup_or_create("c", "x", list, lambda: manager.close() or [])


@pytest.mark.parametrize(
    "operation",
    [
        lambda manager: manager.create("c", "y", 1),
        lambda manager: manager.lookup("c", "x", Table),
        lambda manager: manager.lookup_or_create("c", "x", Table, pytest.fail),
        ResourceMgr.debug_string,
        *(REMOVAL_OPERATIONS[name] for name in ("delete", "cleanup", "clear")),
    ],
)
def test_closed_manager_rejects_operations(manager, operation):
    manager.create("c", "x", Table())
    manager.close()
    with pytest.raises(InvalidArgumentError, match="closed"):
        operation(manager)


@pytest.mark.parametrize("key", [(None, "x", int), ("c", b"x", int), ("c", [], int), ("c", "x", 1)])
def test_invalid_key_leaves_manager_unchanged(manager, key):
    container, name, cls = key
    for operation in (
        lambda: manager.create(container, name, 1, type=cls),
        lambda: manager.lookup(*key),
        lambda: manager.lookup_or_create(*key, int),
        lambda: manager.delete(*key),
    ):
        with pytest.raises(TypeError, match=r"must be a (str|class), got"):
            operation()
    assert manager.debug_string() == ""


def test_debug_string_lists_sorted_resources(manager):
    assert manager.debug_string() == ""
    manager.create("z" * 21, "t", Table())
    manager.create("a", "n", 5)
    assert manager.debug_string().split("\n") == [
        "a" + " " * 19 + " | builtins.int" + " " * 28 + " | n" + " " * 39 + " | 5",
        "z" * 21 + " | Table" + " " * 35 + " | t" + " " * 39 + " | a table",
    ]


def test_delete_does_not_leak_entries(manager):
    tracemalloc.start()
    for index in range(5000):
        manager.lookup_or_create("c", str(index), list, list)
        manager.delete("c", str(index), list)
    gc.collect()
    retained_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert retained_bytes < 50_000


def test_concurrent_lookup_or_create_calls_creator_once(manager):
    creator_calls = []

    def create_resource():
        creator_calls.append(None)
        time.sleep(0.001)
        return Table()

    results = run_in_threads(
        lambda _: [
            manager.lookup_or_create("c", str(n), Table, create_resource) for n in range(100)
        ],
        8,
    )
    assert len(creator_calls) == 100
    assert all(result == results[0] for result in results)


def test_waiting_thread_retries_after_creator_fails(manager):
    attempts = []

    def create_resource():
        attempts.append(None)
        time.sleep(0.005)
        if len(attempts) == 1:
            raise OSError
        return Table()

    def try_create_table(_):
        try:
            return manager.lookup_or_create("c", "x", Table, create_resource)
        except OSError:
            return None

    results = run_in_threads(try_create_table, 8)
    assert (len(attempts), results.count(None), len(set(results))) == (2, 1, 2)


def test_concurrent_create_and_delete_keep_count_consistent(manager):
    def create_and_delete(thread_index):
        net_created_count = 0
        for step in range(1500):
            name = str(step % 5)
            try:
                if (step + thread_index) % 2:
                    manager.create("c", name, Table())
                    net_created_count += 1
                else:
                    manager.delete("c", name, Table)
                    net_created_count -= 1
            except AlreadyExistsError, NotFoundError:
                pass
            if step % 50 == 0:
                manager.debug_string()
        return net_created_count

    assert sum(run_in_threads(create_and_delete, 8)) == len(manager.debug_string().splitlines())


@pytest.mark.parametrize("manager_count", [1, 2])
@pytest.mark.parametrize("thread_count", [2, 3])
def test_lookup_or_create_detects_deadlock(thread_count, manager_count):
    managers = [ResourceMgr() for _ in range(manager_count)]
    barrier, started_indices, errors = threading.Barrier(thread_count), set(), []

    def get_resource(index):
        def create_resource():
            if index not in started_indices:
                started_indices.add(index)
                barrier.wait(30)
            return [get_resource((index + 1) % thread_count)]

        return managers[index % manager_count].lookup_or_create(
            "c", str(index), list, create_resource
        )

    def record_error(index):
        try:
            get_resource(index)
        except InvalidArgumentError as error:
            errors.append(str(error))

    threads = [
        threading.Thread(target=record_error, args=[n], daemon=True) for n in range(thread_count)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(10)
    assert ["circular dependency" in error for error in errors] == [True] * thread_count
    assert managers[0].lookup_or_create("c", "0", list, list) == []


def test_lookup_or_create_detects_recursion(manager):
    def get_resource():
        return manager.lookup_or_create("c", "x", list, get_resource)

    with pytest.raises(InvalidArgumentError, match=r"^circular dependency: .* resource 'x'"):
        get_resource()
