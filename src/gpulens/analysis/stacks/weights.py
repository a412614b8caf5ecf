"""The weight of each stack. A row is (stack id or -1, names to append to the stack, weight)."""

from gpulens.analysis.scope import Scope
from gpulens.columns import Array
from gpulens.report.launches import within_ranges
from gpulens.report.schema import GPU_WORK
from gpulens.report.store import Store
from gpulens.report.table import Row


def sample_weights(store: Store, scope: Scope) -> list[Row]:
    samples = scope.rows("samples")
    return store.rows(f"SELECT coalesce(stack_id, -1), [], count(*) FROM {samples} GROUP BY ALL")


def operator_weights(
    store: Store, scope: Scope, marked: str, tables: dict[str, dict[str, Array]]
) -> list[Row]:
    """Returns GPU time by stack and by the operators at the launch, graphs traced whole included.

    A row has the stack id or -1, the string ids of the ranges (only with no stack), the module,
    the operators and the work's name, and then all its time and that of the `marked` event ids.
    """
    event = "event_id, process_id, correlation_id, duration_ns, name_id"
    work = f"""(SELECT {event}, coalesce(capture_stack_id, stack_id) AS stack_id
            FROM {scope.rows("kernels")}
        UNION ALL SELECT {event}, coalesce(capture_stack_id, stack_id)
            FROM {scope.rows("memory_ops")}
        UNION ALL SELECT {event}, stack_id FROM {scope.rows("graph_runs")})"""
    names = "list(range_name_id ORDER BY range_start_ns, range_duration_ns DESC, range_id)"
    operators = "(SELECT *, module_id AS domain_id, NULL AS style_id FROM stored.operators)"
    query = f"""SELECT coalesce(stack_id, -1), coalesce(range_ids, []), module_id,
            coalesce(operator_ids, []), name_id, coalesce(sum(duration_ns), 0),
            coalesce(sum(duration_ns) FILTER (event_id IN ({marked})), 0)
        FROM {work} LEFT JOIN (
            SELECT event_id, {names} AS range_ids
            FROM {within_ranges(f"(FROM {work} WHERE stack_id IS NULL)", "stored.nvtx_ranges")}
            GROUP BY ALL
        ) USING (event_id) LEFT JOIN (
            SELECT event_id, {names} AS operator_ids,
                arg_max(domain_id, (range_start_ns, -range_duration_ns)) AS module_id
            FROM {within_ranges(work, operators)} GROUP BY ALL
        ) USING (event_id) GROUP BY 1, 2, 3, 4, 5 ORDER BY 1, 2, 3, 4, 5"""
    return store.stream(query, tables=tables).to_table().rows


def gpu_weights(store: Store, scope: Scope) -> list[Row]:
    """Returns GPU time by stack, or with no stack by the ranges and operators at the launch."""
    columns = "event_id, process_id, correlation_id, duration_ns, stack_id, name_id"
    selects = (f"SELECT {columns} FROM {scope.rows(table)}" for table in GPU_WORK)
    work = f"({' UNION ALL '.join(selects)})"
    ranges = "(FROM stored.nvtx_ranges UNION ALL BY NAME FROM stored.operators)"
    return store.rows(f"""
        WITH paths AS (
            SELECT stack_id, list_append(coalesce(range_names, []), name_id) AS name_ids,
                sum(duration_ns) AS weight
            FROM {work} LEFT JOIN (
                SELECT event_id, list(range_name_id
                    ORDER BY range_start_ns, range_duration_ns DESC, range_id) AS range_names
                FROM {within_ranges(f"(FROM {work} WHERE stack_id IS NULL)", ranges)} GROUP BY ALL
            ) USING (event_id) GROUP BY ALL
        )
        SELECT coalesce(stack_id, -1), list(value ORDER BY place), weight
        FROM (SELECT *, unnest(name_ids) AS id, generate_subscripts(name_ids, 1) AS place
            FROM paths)
        LEFT JOIN stored.strings USING (id) GROUP BY stack_id, name_ids, weight""")
