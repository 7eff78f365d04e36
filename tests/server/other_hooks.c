/* Stands for another planner extension: each of its hooks raises a notice and goes on to the previous one. */
#include "postgres.h"

#include "fmgr.h"
#include "optimizer/paths.h"
#include "optimizer/planner.h"

PG_MODULE_MAGIC;

static planner_hook_type previous_planner;
static set_rel_pathlist_hook_type previous_rel_paths;
static create_upper_paths_hook_type previous_upper_paths;

static PlannedStmt *plan(Query *query, const char *text, int options, ParamListInfo parameters) {
    elog(NOTICE, "planner");
    return (previous_planner ? previous_planner : standard_planner)(query, text, options, parameters);
}

static void rel_paths(PlannerInfo *root, RelOptInfo *rel, Index index, RangeTblEntry *entry) {
    elog(NOTICE, "rel paths");
    if (previous_rel_paths)
        previous_rel_paths(root, rel, index, entry);
}

static void upper_paths(PlannerInfo *root, UpperRelationKind stage, RelOptInfo *input, RelOptInfo *output, void *extra) {
    elog(NOTICE, "upper paths");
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
