/*
 * Stands for a planner extension such as Citus. Its path hooks need state that its planner hook sets up, and it prints
 * each query that it is given as SQL, in a notice.
 *
 * A comment in the statement makes it reject any query in which pg_winnow has shared a subquery: "break" with an
 * internal error, and "refuse" as unsupported. With "number", it marks the tables as Citus does.
 */
#include "postgres.h"

#include "fmgr.h"
#include "optimizer/paths.h"
#include "optimizer/planner.h"
#include "utils/ruleutils.h"

PG_MODULE_MAGIC;

static planner_hook_type previous_planner;
static set_rel_pathlist_hook_type previous_rel_paths;
static create_upper_paths_hook_type previous_upper_paths;

/* Points into the running planner hook's frame. A path hook that runs without one crashes. */
static int *volatile paths_seen;

/* Citus numbers each table in a field that only VALUES otherwise uses. */
static void number_tables(Query *query) {
    ListCell *cell;

    foreach (cell, query->rtable) {
        RangeTblEntry *entry = lfirst(cell);

        if (entry->rtekind == RTE_RELATION)
            entry->values_lists = list_make2_int(1, 0);
        else if (entry->rtekind == RTE_SUBQUERY)
            number_tables(entry->subquery);
    }
}

static PlannedStmt *plan(Query *query, const char *text, int options, ParamListInfo parameters) {
    const char *sql = pg_get_querydef((Query *) copyObjectImpl(query), false);
    int *outer = paths_seen, own = 0;
    PlannedStmt *volatile statement;

    if (text && strstr(sql, "shared_1")) {
        if (strstr(text, "/* break */"))
            elog(ERROR, "the neighbour broke");
        if (strstr(text, "/* refuse */"))
            ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED), errmsg("the neighbour refuses"));
    }
    if (text && strstr(text, "/* number */"))
        number_tables(query);
    paths_seen = &own;
    PG_TRY();
    {
        statement = (previous_planner ? previous_planner : standard_planner)(query, text, options, parameters);
    }
    PG_FINALLY();
    {
        paths_seen = outer;
    }
    PG_END_TRY();
    ereport(NOTICE, errmsg("%s", query->queryId ? "plan" : "trial"), errdetail("%s", sql), errhint("%d", own));
    return statement;
}

static void rel_paths(PlannerInfo *root, RelOptInfo *rel, Index index, RangeTblEntry *entry) {
    ++*paths_seen;
    if (previous_rel_paths)
        previous_rel_paths(root, rel, index, entry);
}

static void upper_paths(PlannerInfo *root, UpperRelationKind stage, RelOptInfo *input, RelOptInfo *output, void *extra) {
    ++*paths_seen;
    if (previous_upper_paths)
        previous_upper_paths(root, stage, input, output, extra);
}

PGDLLEXPORT void _PG_init(void);

void _PG_init(void) {
    previous_planner = planner_hook;
    previous_rel_paths = set_rel_pathlist_hook;
    previous_upper_paths = create_upper_paths_hook;
    planner_hook = plan;
    set_rel_pathlist_hook = rel_paths;
    create_upper_paths_hook = upper_paths;
}
