import { attempt, inside } from "../kit.mjs";
import { play } from "./_steps.mjs";

const FIVE = "CREATE TABLE t (a); INSERT INTO t VALUES (1), (2), (3), (4), (5)";
const TABLE = "CREATE TABLE t (a UNIQUE, b); INSERT INTO t VALUES (1, 1)";
const NUMBERS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 2000)";

export const cases = {
  an_oversized_row_is_an_error_that_keeps_earlier_writes: play,
  an_oversized_row_inside_a_transaction_keeps_its_earlier_writes: play,
  an_update_that_makes_a_row_oversized_changes_no_row: play,
  an_oversized_result_is_an_error: play,
  an_index_whose_content_is_gone_gives_an_error: play,
  an_index_whose_content_table_was_dropped_gives_an_error: play,
  shadow_tables_can_be_read_but_not_written: play,
  full_text_search_ranks_and_highlights: play,
  an_rtree_checks_its_bounds_and_guards_its_tables: play,
  a_parent_table_can_be_rebuilt_with_foreign_keys_off: play,
  foreign_keys_can_be_turned_off_after_a_write: play,
  foreign_keys_cascade_and_refuse_orphans: play,
  a_deferred_foreign_key_can_be_mended_before_the_commit: play,
  a_deferred_foreign_key_that_stays_broken_resets_the_actor: play,
  a_deferred_foreign_key_is_not_checked_when_a_transaction_ends: play,
  legacy_alter_table_leaves_views_alone: play,
  check_constraints_can_be_ignored: play,
  unordered_selects_can_be_reversed: play,
  like_can_be_made_case_sensitive: play,
  pragmas_describe_tables_and_indexes: play,
  the_runtimes_pragmas_are_refused: play,
  analyze_and_optimize_work_after_key_value_use: play,
  a_table_cannot_be_renamed_to_a_reserved_name: play,
  reserved_names_are_out_of_reach: play,
  other_files_and_temporary_objects_are_refused: play,
  a_failed_statement_undoes_only_itself: play,
  or_fail_ignore_and_replace_resolve_conflicts: play,
  or_rollback_fails_only_its_statement: play,
  raise_rollback_fails_only_its_statement: play,
  raise_abort_gives_its_message: play,
  constraints_name_what_failed: play,
  errors_in_functions_keep_earlier_writes: play,
  of_several_statements_the_earlier_ones_stand: play,
  bindings_keep_their_types: play,
  a_whole_number_is_bound_as_an_integer: play,
  returning_gives_the_changed_rows: play,
  json_windows_and_recursion_work: play,
  statements_have_the_same_limits: play,
  triggers_may_nest_twenty_deep: play,
  expressions_may_nest_150_deep: play,
  other_modules_and_functions_are_available: play,
  a_query_may_end_in_a_comment: play,
  column_names_are_known_without_rows: play,
  rows_written_counts_rows_and_those_of_triggers: play,
  rows_written_leaves_out_index_entries: play,
  rows_read_counts_the_rows_of_a_scan: play,
  rows_read_leaves_out_rows_that_were_passed_over: play,
  a_transaction_that_throws_undoes_rows_keys_and_tables: play,
  transactions_nest: play,
  a_transaction_that_throws_undoes_the_alarm: play,
  a_transaction_that_throws_undoes_a_full_text_index: play,
  delete_all_removes_tables_keys_and_the_alarm: play,
  delete_all_starts_autoincrement_again: play,
  delete_all_keeps_the_pragmas: play,
  random_storage_operations_have_the_same_effects: play,

  the_first_row_of_three_million_reads_two: inside(({ storage: { sql } }) => {
    sql.exec(`CREATE TABLE t (a); ${NUMBERS} INSERT INTO t SELECT i FROM n`);
    const cursor = sql.exec("SELECT x.a FROM t x, t y LIMIT 3000000");
    const plain = sql.exec("SELECT a FROM t");
    return [cursor.next().value, cursor.rowsRead < 5, plain.next().value, plain.rowsRead];
  }),

  an_error_in_a_later_row_comes_while_reading: inside(async ({ storage: { sql } }) => {
    sql.exec(FIVE);
    const cursor = sql.exec("SELECT json(iif(a < 5, a, '{')) AS a FROM t");
    return [cursor.next().value, await attempt(() => cursor.toArray(), "malformed JSON")];
  }),

  a_cursor_can_be_read_across_a_commit: inside(async ({ storage }) => {
    storage.sql.exec(FIVE);
    const cursor = storage.sql.exec("SELECT a FROM t");
    const first = cursor.next().value;
    await storage.sync();
    return [first, ...cursor];
  }),

  two_cursors_of_one_query_are_independent: inside(({ storage: { sql } }) => {
    sql.exec(FIVE);
    const [one, other] = [sql.exec("SELECT a FROM t"), sql.exec("SELECT a FROM t")];
    return [one.next().value, one.next().value, other.next().value, [...one], [...other]];
  }),

  a_cursor_does_not_see_later_writes: inside(({ storage: { sql } }) => {
    sql.exec(FIVE);
    const cursor = sql.exec("SELECT a FROM t");
    sql.exec("UPDATE t SET a = 0");
    return [...cursor].map((row) => row.a);
  }),

  a_table_can_be_dropped_under_a_cursor: inside(async ({ storage: { sql } }) => {
    sql.exec(FIVE);
    const cursor = sql.exec("SELECT a FROM t");
    const dropped = await attempt(() => sql.exec("DROP TABLE t").toArray(), "locked");
    return [dropped, cursor.toArray().length];
  }),

  a_cursor_can_be_read_twice: inside(({ storage: { sql } }) => {
    sql.exec(FIVE);
    const cursor = sql.exec("SELECT a FROM t");
    return [[...cursor].length, [...cursor].length];
  }),

  one_wants_exactly_one_row: inside(({ storage: { sql } }) => {
    sql.exec(FIVE);
    const cursors = [0, 1, 2].map((n) => sql.exec(`SELECT a, 7 AS a FROM t LIMIT ${n}`));
    return Promise.all(cursors.map((cursor) => attempt(() => cursor.one(), "exactly one")));
  }),

  the_number_of_bindings_must_match: inside(async ({ storage: { sql } }) => [
    await attempt(() => sql.exec("SELECT ?")),
    await attempt(() => sql.exec("SELECT 1", 1)),
    await attempt(() => sql.exec("SELECT ?; SELECT 1", 1)),
  ]),

  transaction_statements_are_refused: inside(({ storage: { sql } }) => {
    const statements = ["BEGIN", "COMMIT", "ROLLBACK", "SAVEPOINT s", "RELEASE s"];
    return Promise.all(statements.map((each) => attempt(() => sql.exec(each))));
  }),

  an_uncaught_sql_error_undoes_its_transaction: inside(({ storage }) => {
    storage.sql.exec(TABLE);
    try {
      storage.transactionSync(() => {
        storage.sql.exec("INSERT INTO t VALUES (2, 2)");
        storage.sql.exec("INSERT INTO t VALUES (1, 1)");
      });
    } catch {
      return [...storage.sql.exec("SELECT * FROM t ORDER BY a").raw()];
    }
  }),

  the_database_grows_with_its_rows: inside(({ storage: { sql } }) => {
    sql.exec(TABLE);
    const before = sql.databaseSize;
    sql.exec("INSERT INTO t VALUES (2, zeroblob(100000))");
    const grown = sql.databaseSize;
    sql.exec("DELETE FROM t WHERE a = 2");
    return [grown - before, sql.databaseSize - before];
  }),
};
