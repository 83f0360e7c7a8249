"""SQL, cursors and transactions."""

from agentsrt import SqlError
from interop.twin.cases._steps import SYNC, events, play
from interop.twin.kit import attempt, case, differs, inside, seeded

TABLE = "CREATE TABLE t (a UNIQUE, b); INSERT INTO t VALUES (1, 1)"
ALL = "SELECT * FROM t ORDER BY a"
NAMES = "SELECT name FROM sqlite_schema WHERE name NOT GLOB '_cf_*' AND name NOT GLOB 'sqlite_*'"
NUMBERS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 2000)"
FIVE = "CREATE TABLE t (a); INSERT INTO t VALUES (1), (2), (3), (4), (5)"
OVERSIZED = "INSERT INTO t VALUES (zeroblob(5000000), zeroblob(5000000))"
COUNTED = "CREATE TABLE t (a INTEGER PRIMARY KEY AUTOINCREMENT); INSERT INTO t VALUES (NULL)"
INDEX = "CREATE VIRTUAL TABLE f USING fts5(body); INSERT INTO f VALUES ('red fox')"
EXTERNAL = """CREATE TABLE d (body); INSERT INTO d VALUES ('red fox');
CREATE VIRTUAL TABLE f USING fts5(body, content=d); INSERT INTO f (f) VALUES ('rebuild')"""
PARENT = "CREATE TABLE p (id INTEGER PRIMARY KEY); INSERT INTO p VALUES (1);"
FAMILY = f"{PARENT} CREATE TABLE c (p REFERENCES p ON DELETE CASCADE); INSERT INTO c VALUES (1)"
DEFERRED = f"{PARENT} CREATE TABLE c (p REFERENCES p DEFERRABLE INITIALLY DEFERRED)"
CHILDREN = "SELECT count(*) FROM c"

ROLLS_BACK = (
    "On Durable Objects, `OR ROLLBACK` and `RAISE(ROLLBACK)` reset the object and lose its "
    "uncommitted writes. Here they act like `ABORT`: the statement alone fails, with a `SqlError`."
)
DEPTH = (
    "Durable Objects allow 10 levels of triggers and 100 of expressions. Here both limits are "
    "1,000, because lower ones would break stored triggers, views and cascades."
)
SNAPSHOT = (
    "On Durable Objects, an open cursor sees later writes and stops its table from being dropped. "
    "Here it gives the rows as they were at its query, whatever follows."
)


@events(
    ["CREATE TABLE t (a, b)", "INSERT INTO t VALUES (1, 1)", ["put", "k", 1], OVERSIZED, ALL],
    [ALL, ["get", "k"]],
)
@case
async def an_oversized_row_is_an_error_that_keeps_earlier_writes(t):
    return await play(t)


@events(
    [
        "CREATE TABLE t (a, b)",
        ["keep", "INSERT INTO t VALUES (1, 1)", OVERSIZED],
        ["undo", "DELETE FROM t", OVERSIZED],
    ],
    [ALL],
)
@case
async def an_oversized_row_inside_a_transaction_keeps_its_earlier_writes(t):
    return await play(t)


@events(
    [
        "CREATE TABLE t (a, b)",
        "INSERT INTO t VALUES (1, 1), (2, 2)",
        "UPDATE t SET a = zeroblob(5000000), b = zeroblob(5000000)",
    ],
    [ALL],
)
@case
async def an_update_that_makes_a_row_oversized_changes_no_row(t):
    return await play(t)


@events([TABLE, "SELECT zeroblob(9000000) FROM t", "SELECT randomblob(9000000) FROM t"], [ALL])
@case
async def an_oversized_result_is_an_error(t):
    return await play(t)


@events(
    [
        EXTERNAL,
        "DELETE FROM d",
        "SELECT * FROM f('red')",
        "INSERT INTO f (f, rank) VALUES ('integrity-check', 1)",
    ],
    ["INSERT INTO f (f) VALUES ('rebuild')", "SELECT count(*) FROM f('red')"],
)
@case
async def an_index_whose_content_is_gone_gives_an_error(t):
    return await play(t)


@events([EXTERNAL, "DROP TABLE d", "SELECT * FROM f('red')"], ["DROP TABLE f", NAMES])
@case
async def an_index_whose_content_table_was_dropped_gives_an_error(t):
    return await play(t)


@events(
    [
        INDEX,
        "DELETE FROM f_data",
        "UPDATE f_content SET c0 = 1",
        "DROP TABLE f_idx",
        "ALTER TABLE f_config RENAME TO x",
        "SELECT * FROM f_content",
    ],
    ["SELECT * FROM f('red')"],
)
@case
async def shadow_tables_can_be_read_but_not_written(t):
    return await play(t)


@events(
    [
        INDEX,
        "INSERT INTO f VALUES ('red red hen'), ('blue')",
        "SELECT highlight(f, 0, '<', '>') FROM f('red') ORDER BY rank",
        "SELECT * FROM f('AND')",
    ]
)
@case
async def full_text_search_ranks_and_highlights(t):
    return await play(t)


@events(
    [
        "CREATE VIRTUAL TABLE r USING rtree(id, low, high)",
        "INSERT INTO r VALUES (1, 1, 2)",
        "INSERT INTO r VALUES (2, 2, 1)",
        "DELETE FROM r_node",
    ],
    ["SELECT * FROM r"],
)
@case
async def an_rtree_checks_its_bounds_and_guards_its_tables(t):
    return await play(t)


@events(
    [FAMILY],
    [
        "PRAGMA foreign_keys = OFF",
        [
            "keep",
            "CREATE TABLE new (id INTEGER PRIMARY KEY, b)",
            "INSERT INTO new SELECT id, 0 FROM p",
            "DROP TABLE p",
            "ALTER TABLE new RENAME TO p",
        ],
        "PRAGMA foreign_key_check",
        CHILDREN,
    ],
    ["PRAGMA foreign_keys", "PRAGMA foreign_keys = ON", "DELETE FROM p", CHILDREN],
)
@case
async def a_parent_table_can_be_rebuilt_with_foreign_keys_off(t):
    return await play(t)


@differs(
    (
        "Durable Objects silently ignore `PRAGMA foreign_keys` while a write is uncommitted, so a "
        "`DROP TABLE` after it still deletes child rows. Here it always takes effect."
    ),
    workerd=[[[[0]]]],
    ours=[[[[1]]]],
)
@events([FAMILY, "PRAGMA foreign_keys = OFF", "DROP TABLE p", CHILDREN])
@case
async def foreign_keys_can_be_turned_off_after_a_write(t):
    return await play(t)


@events([FAMILY, "INSERT INTO c VALUES (2)", CHILDREN, "DELETE FROM p", CHILDREN])
@case
async def foreign_keys_cascade_and_refuse_orphans(t):
    return await play(t)


@events(
    [FAMILY],
    ["PRAGMA defer_foreign_keys = ON", "INSERT INTO c VALUES (2)", "INSERT INTO p VALUES (2)"],
    ["PRAGMA defer_foreign_keys", CHILDREN],
)
@case
async def a_deferred_foreign_key_can_be_mended_before_the_commit(t):
    return await play(t)


@events([DEFERRED], [["put", "k", 1], "INSERT INTO c VALUES (2)"], [CHILDREN, ["get", "k"]])
@case
async def a_deferred_foreign_key_that_stays_broken_resets_the_actor(t):
    return await play(t)


@events(
    [DEFERRED],
    [["keep", "INSERT INTO c VALUES (2)"], "INSERT INTO p VALUES (2)"],
    [["keep", "INSERT INTO c VALUES (3)"]],
    [["undo", "INSERT INTO c VALUES (4)"], CHILDREN],
)
@case
async def a_deferred_foreign_key_is_not_checked_when_a_transaction_ends(t):
    return await play(t)


@events(
    [
        TABLE,
        "CREATE VIEW v AS SELECT a FROM t",
        "PRAGMA legacy_alter_table = ON",
        "ALTER TABLE t RENAME TO u",
        "SELECT * FROM v",
    ]
)
@case
async def legacy_alter_table_leaves_views_alone(t):
    return await play(t)


@events(
    [
        "CREATE TABLE t (a CHECK (a > 0))",
        "INSERT INTO t VALUES (0)",
        "PRAGMA ignore_check_constraints = ON",
        "INSERT INTO t VALUES (-1)",
    ],
    ["INSERT INTO t VALUES (-2)", ALL],
)
@case
async def check_constraints_can_be_ignored(t):
    return await play(t)


@events(
    [
        TABLE,
        "INSERT INTO t VALUES (2, 2)",
        "PRAGMA reverse_unordered_selects = ON",
        "SELECT * FROM t",
        ["put", "a", 1],
        ["put", "b", 2],
        ["list", {}],
    ]
)
@case
async def unordered_selects_can_be_reversed(t):
    return await play(t)


@events(["SELECT 'a' LIKE 'A'", "PRAGMA case_sensitive_like = ON", "SELECT 'a' LIKE 'A'"])
@case
async def like_can_be_made_case_sensitive(t):
    return await play(t)


@events(
    [
        FAMILY,
        TABLE,
        "PRAGMA table_info(t)",
        "PRAGMA index_list(t)",
        "PRAGMA foreign_key_list(c)",
        "SELECT name FROM pragma_table_xinfo('t')",
        "PRAGMA quick_check",
        "PRAGMA page_size",
    ]
)
@case
async def pragmas_describe_tables_and_indexes(t):
    return await play(t)


@events(
    [
        "PRAGMA journal_mode = off",
        "PRAGMA user_version = 3",
        "PRAGMA writable_schema = on",
        "PRAGMA max_page_count = 1",
        "PRAGMA integrity_check",
    ]
)
@case
async def the_runtimes_pragmas_are_refused(t):
    return await play(t)


@events(
    [
        ["put", "k", 1],
        ["get", "k"],
        TABLE,
        ["run", "PRAGMA optimize"],
        "ANALYZE",
        "REINDEX",
        ["run", "PRAGMA optimize = 0x10002"],
        "SELECT * FROM sqlite_stat1 WHERE tbl = 't'",
    ]
)
@case
async def analyze_and_optimize_work_after_key_value_use(t):
    return await play(t)


@events(
    [
        TABLE,
        "ALTER TABLE t RENAME TO _cf_x",
        "ALTER TABLE t RENAME TO [_CF_x]",
        INDEX,
        "ALTER TABLE f RENAME TO _cf",
        "ALTER TABLE t RENAME b TO _cf_b",
    ],
    [ALL, "SELECT * FROM f('red')"],
)
@case
async def a_table_cannot_be_renamed_to_a_reserved_name(t):
    return await play(t)


@events(
    [
        ["put", "k", 1],
        TABLE,
        "CREATE TABLE _cf_x (a)",
        "CREATE INDEX _cf_i ON t (b)",
        "CREATE VIEW _cf_v AS SELECT 1",
        "SELECT * FROM _cf_KV",
        "DROP TABLE _cf_KV",
    ]
)
@case
async def reserved_names_are_out_of_reach(t):
    return await play(t)


@events(
    [
        TABLE,
        "ATTACH ':memory:' AS other",
        "CREATE TEMP TABLE u (a)",
        "CREATE TEMP VIEW v AS SELECT 1",
        "VACUUM",
    ]
)
@case
async def other_files_and_temporary_objects_are_refused(t):
    return await play(t)


@events(
    [
        TABLE,
        "INSERT INTO t VALUES (2, 2), (1, 1)",
        "INSERT INTO t VALUES (3, 3)",
        "SELEC",
        "SELECT * FROM missing",
        "SELECT nothing_there(1)",
    ],
    [ALL],
)
@case
async def a_failed_statement_undoes_only_itself(t):
    return await play(t)


@events(
    [
        TABLE,
        "INSERT OR FAIL INTO t VALUES (2, 2), (1, 2), (3, 2)",
        "INSERT OR IGNORE INTO t VALUES (1, 3), (4, 3)",
        "REPLACE INTO t VALUES (2, 4)",
        "INSERT INTO t VALUES (4, 5) ON CONFLICT DO UPDATE SET b = b + excluded.b",
    ],
    [ALL],
)
@case
async def or_fail_ignore_and_replace_resolve_conflicts(t):
    return await play(t)


@differs(
    ROLLS_BACK,
    workerd=[[], "reset", [[[1, 1]]]],
    ours=[[], ["error: UNIQUE constraint failed: t.a"], [[[1, 1], [2, 2], [3, 3]]]],
)
@events(
    [TABLE],
    [
        "INSERT INTO t VALUES (2, 2)",
        ["keep", "INSERT INTO t VALUES (3, 3)", "INSERT OR ROLLBACK INTO t VALUES (1, 1)"],
    ],
    [ALL],
)
@case
async def or_rollback_fails_only_its_statement(t):
    return await play(t)


@differs(
    ROLLS_BACK, workerd=[[], "reset", [[[1, 1]]]], ours=[[], ["error: no"], [[[1, 1], [2, 2]]]]
)
@events(
    [TABLE, "CREATE TRIGGER g BEFORE DELETE ON t BEGIN SELECT RAISE(ROLLBACK, 'no'); END"],
    ["INSERT INTO t VALUES (2, 2)", "DELETE FROM t"],
    [ALL],
)
@case
async def raise_rollback_fails_only_its_statement(t):
    return await play(t)


@events(
    [
        TABLE,
        "CREATE TRIGGER g BEFORE DELETE ON t BEGIN SELECT RAISE(ABORT, 'no; never'); END; SELECT 1",
        "DELETE FROM t",
        ALL,
    ]
)
@case
async def raise_abort_gives_its_message(t):
    return await play(t)


@events(
    [
        "CREATE TABLE t (a INTEGER NOT NULL, b TEXT CHECK (b <> '')) STRICT",
        "INSERT INTO t VALUES (NULL, 'x')",
        "INSERT INTO t VALUES ('x', 'x')",
        "INSERT INTO t VALUES (1, '')",
    ]
)
@case
async def constraints_name_what_failed(t):
    return await play(t)


@events(
    [
        "CREATE TABLE t (a, b)",
        "INSERT INTO t VALUES (1, 1)",
        "INSERT INTO t VALUES (json('{'), 1)",
        "UPDATE t SET a = abs(-9223372036854775807 - a)",
    ],
    [ALL],
)
@case
async def errors_in_functions_keep_earlier_writes(t):
    return await play(t)


@events(
    [
        TABLE,
        "INSERT INTO t VALUES (2, ';'); SELECT * FROM missing",
        ["sql", "INSERT INTO t VALUES (3, 3); SELECT ?, count(*) FROM t", 7],
    ]
)
@case
async def of_several_statements_the_earlier_ones_stand(t):
    return await play(t)


@events(
    [
        ["sql", "SELECT ?, ?, ?, ?, typeof(?2), x'00ff'", "é😀", 1.5, None, ""],
        ["sql", "SELECT ?2, ?1, ?2", "a", "b"],
    ]
)
@case
async def bindings_keep_their_types(t):
    return await play(t)


@differs(
    (
        "JavaScript binds every number as a float. Here an `int` is bound as an integer, so that "
        "none of its 64 bits is lost."
    ),
    workerd=[[[["real", 0.5]]]],
    ours=[[[["integer", 0]]]],
)
@events([["sql", "SELECT typeof(?1), ?1 / 2", 1]])
@case
async def a_whole_number_is_bound_as_an_integer(t):
    return await play(t)


@events(
    [
        TABLE,
        "INSERT INTO t VALUES (2, 2), (3, 3) RETURNING a",
        "UPDATE t SET b = 0 WHERE a > 1 RETURNING *",
        "SELECT changes(), last_insert_rowid()",
    ]
)
@case
async def returning_gives_the_changed_rows(t):
    return await play(t)


@events(
    [
        "SELECT value ->> 'a' FROM json_each('[{\"a\": 4}]')",
        f"{NUMBERS} SELECT sum(i) OVER (ORDER BY i) FROM n WHERE i < 4",
        "SELECT date('2024-02-28', '+2 days'), pow(2, 3)",
    ]
)
@case
async def json_windows_and_recursion_work(t):
    return await play(t)


@events(
    [
        " UNION ".join(["SELECT 1"] * 6),
        f"SELECT {', '.join('1' * 101)}",
        f"SELECT 'a' LIKE '{'a' * 51}'",
        ["sql", f"SELECT 1 IN ({', '.join('?' * 101)})", *range(101)],
    ]
)
@case
async def statements_have_the_same_limits(t):
    return await play(t)


@differs(DEPTH, workerd=[["error: triggers nested too deep", [[11]]]], ours=[[[[20]]]])
@events(
    [
        "CREATE TABLE t (a)",
        "PRAGMA recursive_triggers = ON",
        "CREATE TRIGGER g AFTER INSERT ON t WHEN new.a < 20 "
        "BEGIN INSERT INTO t VALUES (new.a + 1); END",
        "INSERT INTO t VALUES (1)",
        "SELECT count(*) FROM t",
    ]
)
@case
async def triggers_may_nest_twenty_deep(t):
    return await play(t)


@differs(
    DEPTH, workerd=[["error: Expression tree is too large (maximum depth 100)"]], ours=[[[[150]]]]
)
@events(["SELECT " + "+".join("1" * 150)])
@case
async def expressions_may_nest_150_deep(t):
    return await play(t)


@differs(
    (
        "Durable Objects allow only listed SQL functions and virtual table modules. Here all that "
        "SQLite has are available, as are `PRAGMA page_count` and the column lists of the runtime's"
        " tables."
    ),
    workerd=[
        [
            "error: not authorized",
            "error: not authorized",
            "error: not authorized",
            "error: not authorized",
        ]
    ],
    ours=[[[["text"]], [[1]], [[2]]]],
)
@events(
    [
        "CREATE VIRTUAL TABLE f USING fts4(a)",
        "SELECT typeof(sqlite_version())",
        "SELECT page_count > 0 FROM pragma_page_count",
        "SELECT count(*) FROM pragma_table_info('_cf_KV')",
    ]
)
@case
async def other_modules_and_functions_are_available(t):
    return await play(t)


@differs(
    (
        "Durable Objects refuse SQL that is empty or has a comment after its last semicolon. Here "
        "both are accepted, since they do no harm."
    ),
    workerd=[
        [
            "error: SQL code did not contain a statement.",
            "error: SQL code did not contain a statement.",
        ]
    ],
    ours=[[[[1]]]],
)
@events(["SELECT 1; -- the end", ""])
@case
async def a_query_may_end_in_a_comment(t):
    return await play(t)


@events(
    [
        TABLE,
        ["columns", "SELECT a, b AS c, 1 + 1, a FROM t"],
        ["columns", "SELECT * FROM t WHERE 0"],
        ["columns", "DELETE FROM t WHERE 0 RETURNING b"],
        ["columns", "DELETE FROM t"],
        ["columns", "PRAGMA foreign_key_check"],
    ]
)
@case
async def column_names_are_known_without_rows(t):
    return await play(t)


@events(
    [
        "CREATE TABLE t (a, b); CREATE TABLE log (a)",
        "CREATE TRIGGER g AFTER UPDATE ON t BEGIN INSERT INTO log VALUES (1); END",
        ["written", "INSERT INTO t VALUES (1, 1), (2, 2)"],
        ["written", "UPDATE t SET b = 0"],
        ["written", "DELETE FROM t WHERE a = 1"],
        ["written", ALL],
    ]
)
@case
async def rows_written_counts_rows_and_those_of_triggers(t):
    return await play(t)


@differs(
    (
        "On Durable Objects, `rowsWritten` is a billing figure that includes index entries and the "
        "schema. Here `rows_written` counts only rows, because programs test it to learn whether "
        "one row changed."
    ),
    workerd=[[3, 2, 2]],
    ours=[[0, 1, 2]],
)
@events(
    [
        ["written", "CREATE TABLE t (a UNIQUE, b)"],
        ["written", "INSERT INTO t VALUES (1, 1)"],
        ["written", "INSERT INTO t VALUES (2, 2); INSERT INTO t VALUES (3, 3)"],
    ]
)
@case
async def rows_written_leaves_out_index_entries(t):
    return await play(t)


@events(
    [
        TABLE,
        "INSERT INTO t VALUES (2, 2), (3, 3)",
        ["read", "SELECT * FROM t"],
        ["read", "SELECT * FROM t LIMIT 2"],
        ["read", "SELECT * FROM t WHERE a = 2"],
    ]
)
@case
async def rows_read_counts_the_rows_of_a_scan(t):
    return await play(t)


@differs(
    (
        "On Durable Objects, `rowsRead` includes rows that a query looked at and passed over. Here "
        "`rows_read` counts the rows that it produced, because unmodified SQLite keeps no such "
        "count."
    ),
    workerd=[[3]],
    ours=[[1]],
)
@events([TABLE, "INSERT INTO t VALUES (2, 2), (3, 3)", ["read", "SELECT * FROM t WHERE b = 2"]])
@case
async def rows_read_leaves_out_rows_that_were_passed_over(t):
    return await play(t)


@events(
    [
        TABLE,
        ["undo", "DELETE FROM t", "CREATE TABLE u (a)", ["put", "k", 1], ["get", "k"]],
        ["get", "k"],
    ],
    [ALL, NAMES],
)
@case
async def a_transaction_that_throws_undoes_rows_keys_and_tables(t):
    return await play(t)


@events(
    [
        TABLE,
        [
            "keep",
            ["put", "a", 1],
            ["undo", ["put", "b", 1], ["keep", ["put", "c", 1]]],
            ["keep", ["put", "d", 1]],
        ],
    ],
    [["list", {}]],
)
@case
async def transactions_nest(t):
    return await play(t)


@events(
    [["set_alarm", 1], ["undo", ["set_alarm", 2]], ["get_alarm"], ["undo", ["delete_alarm"]]],
    [["get_alarm"]],
)
@case
async def a_transaction_that_throws_undoes_the_alarm(t):
    return await play(t)


@events(
    [INDEX, ["undo", "DELETE FROM f", "INSERT INTO f VALUES ('blue')"]],
    ["SELECT * FROM f('red OR blue')"],
)
@case
async def a_transaction_that_throws_undoes_a_full_text_index(t):
    return await play(t)


@events(
    [FAMILY, INDEX, "CREATE VIEW v AS SELECT 1", ["put", "k", 1], ["set_alarm", 1]],
    [["delete_all"], NAMES, ["list", {}], ["get_alarm"], TABLE],
    [ALL],
)
@case
async def delete_all_removes_tables_keys_and_the_alarm(t):
    return await play(t)


@events([COUNTED, ["delete_all"], COUNTED, ALL])
@case
async def delete_all_starts_autoincrement_again(t):
    return await play(t)


@differs(
    (
        "On Durable Objects, `deleteAll` also resets the pragmas. Here they last until the instance"
        " ends, because the constructor that set them does not run again."
    ),
    workerd=[[[[1]], [[0]]]],
    ours=[[[[0]], [[1]]]],
)
@events(
    [
        "PRAGMA foreign_keys = OFF",
        "PRAGMA recursive_triggers = ON",
        TABLE,
        ["delete_all"],
        "PRAGMA foreign_keys",
        "PRAGMA recursive_triggers",
    ]
)
@case
async def delete_all_keeps_the_pragmas(t):
    return await play(t)


@inside
async def the_first_row_of_three_million_reads_two(ctx, t):
    sql = ctx.storage.sql
    sql.exec(f"CREATE TABLE t (a); {NUMBERS} INSERT INTO t SELECT i FROM n")
    cursor = sql.exec("SELECT x.a FROM t x, t y LIMIT 3000000")
    plain = sql.exec("SELECT a FROM t")
    return [next(iter(cursor)), cursor.rows_read < 5, next(iter(plain)), plain.rows_read]


@inside
async def an_error_in_a_later_row_comes_while_reading(ctx, t):
    ctx.storage.sql.exec(FIVE)
    cursor = ctx.storage.sql.exec("SELECT json(iif(a < 5, a, '{')) AS a FROM t")
    return [next(iter(cursor)), await attempt(cursor.raw, "malformed JSON")]


@inside
async def a_cursor_can_be_read_across_a_commit(ctx, t):
    ctx.storage.sql.exec(FIVE)
    rows = iter(ctx.storage.sql.exec("SELECT a FROM t"))
    first = next(rows)
    await ctx.storage.sync()
    return [first, *rows]


@inside
async def two_cursors_of_one_query_are_independent(ctx, t):
    ctx.storage.sql.exec(FIVE)
    one, other = (iter(ctx.storage.sql.exec("SELECT a FROM t")) for _ in range(2))
    return [next(one), next(one), next(other), list(one), list(other)]


@differs(SNAPSHOT, workerd=[1, 0, 0, 0, 0], ours=[1, 2, 3, 4, 5])
@inside
async def a_cursor_does_not_see_later_writes(ctx, t):
    ctx.storage.sql.exec(FIVE)
    cursor = ctx.storage.sql.exec("SELECT a FROM t")
    ctx.storage.sql.exec("UPDATE t SET a = 0")
    return [row["a"] for row in cursor]


@differs(SNAPSHOT, workerd=["error: locked", 5], ours=[[], 5])
@inside
async def a_table_can_be_dropped_under_a_cursor(ctx, t):
    ctx.storage.sql.exec(FIVE)
    cursor = ctx.storage.sql.exec("SELECT a FROM t")
    dropped = await attempt(lambda: ctx.storage.sql.exec("DROP TABLE t").raw(), "locked")
    return [dropped, len(cursor.raw())]


@differs(
    (
        "On Durable Objects, a cursor is used up by reading it. Here each loop over it starts from "
        "the first row, as with a Python list."
    ),
    workerd=[5, 0],
    ours=[5, 5],
)
@inside
async def a_cursor_can_be_read_twice(ctx, t):
    ctx.storage.sql.exec(FIVE)
    cursor = ctx.storage.sql.exec("SELECT a FROM t")
    return [len(list(cursor)), len(list(cursor))]


@inside
async def one_wants_exactly_one_row(ctx, t):
    ctx.storage.sql.exec(FIVE)
    cursors = [ctx.storage.sql.exec(f"SELECT a, 7 AS a FROM t LIMIT {n}") for n in range(3)]
    return [await attempt(cursor.one, "exactly one") for cursor in cursors]


@inside
async def the_number_of_bindings_must_match(ctx, t):
    sql = ctx.storage.sql
    return [
        await attempt(lambda: sql.exec("SELECT ?")),
        await attempt(lambda: sql.exec("SELECT 1", 1)),
        await attempt(lambda: sql.exec("SELECT ?; SELECT 1", 1)),
    ]


@inside
async def transaction_statements_are_refused(ctx, t):
    statements = ["BEGIN", "COMMIT", "ROLLBACK", "SAVEPOINT s", "RELEASE s"]
    return [await attempt(lambda each=each: ctx.storage.sql.exec(each)) for each in statements]


@inside
async def an_uncaught_sql_error_undoes_its_transaction(ctx, t):
    ctx.storage.sql.exec(TABLE)
    try:
        with ctx.storage.transaction():
            ctx.storage.sql.exec("INSERT INTO t VALUES (2, 2)")
            ctx.storage.sql.exec("INSERT INTO t VALUES (1, 1)")
    except SqlError:
        return ctx.storage.sql.exec(ALL).raw()


@inside
async def the_database_grows_with_its_rows(ctx, t):
    ctx.storage.sql.exec(TABLE)
    before = ctx.storage.sql.database_size
    ctx.storage.sql.exec("INSERT INTO t VALUES (2, zeroblob(100000))")
    grown = ctx.storage.sql.database_size
    ctx.storage.sql.exec("DELETE FROM t WHERE a = 2")
    return [grown - before, ctx.storage.sql.database_size - before]


def random_step(random, depth):
    a, b, key = random.randrange(6), random.randrange(6), random.choice(["a", "ab", "b", "é"])
    if depth < 3 and random.random() < 0.15:
        steps = [random_step(random, depth + 1) for _ in range(random.randrange(5))]
        return [random.choice(["keep", "undo"]), *steps]
    conflict = random.choice(["ABORT", "FAIL", "IGNORE", "REPLACE"])
    steps = [
        f"INSERT OR {conflict} INTO t VALUES ({a}, {b}), ({b}, {a})",
        f"INSERT OR {conflict} INTO c VALUES ({a})",
        f"UPDATE OR {conflict} t SET a = a + 1 WHERE a = {a}",
        f"DELETE FROM t WHERE a = {a} RETURNING b",
        f"INSERT INTO f VALUES ('w{a} w{b}')",
        f"DELETE FROM f WHERE f MATCH 'w{a}'",
        f"CREATE TABLE u{a % 2} AS {ALL}",
        f"DROP TABLE u{a % 2}",
        "INSERT INTO c VALUES (zeroblob(9000000))",
        "INSERT INTO wide VALUES (zeroblob(5000000), zeroblob(5000000))",
        ALL,
        ["put", key, a],
        ["put", key, [a, {"b": b}]],
        ["get", key],
        ["delete", key],
        ["list", {"prefix": key[0], "reverse": a < 3, "limit": b + 1}],
        ["set_alarm", a],
        ["delete_alarm"],
    ]
    return random.choice(steps if depth else [*steps, SYNC, ["get_alarm"]])


def random_events(random):
    schema = """CREATE TABLE t (a UNIQUE, b); CREATE TABLE wide (a, b);
    CREATE TABLE c (a REFERENCES t (a) ON DELETE CASCADE); CREATE VIRTUAL TABLE f USING fts5(a)"""
    look = [ALL, "SELECT * FROM c", "SELECT rowid, * FROM f", NAMES, ["list", {}], ["get_alarm"]]
    played = [[schema]]
    for _ in range(6):
        steps = [random_step(random, 0) for _ in range(15)]
        if random.random() < 0.2:
            at = random.randrange(15)
            steps[at:at] = [["delete_all"], *look, schema]
        played += [steps, look]
    return played


@seeded(random_events, seeds=25)
@case
async def random_storage_operations_have_the_same_effects(t):
    return await play(t)
