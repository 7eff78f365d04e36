//! Tests of a release build in real servers. They are one program, so that they link once and share a cluster.

mod concurrency;
mod differential;
mod documentation;
mod errors;
mod examples;
mod explain;
mod explanations;
mod faults;
mod fixture;
mod functions;
mod huge;
mod leaks;
mod loading;
mod locks;
mod memory;
mod neighbours;
mod once;
mod partition_topn;
mod planner_hooks;
mod regret;
mod rules;
mod settings;
mod shards;
mod shared_cte;
mod spellings;
mod statements;
