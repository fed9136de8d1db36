//! Simulates each affected cluster, and collects the resulting changes into a plan.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use capyard_api::contract::ContractObject;
use capyard_api::names::group;
use capyard_api::{Cluster, Machine, MachinePool, Resource};
use capyard_kube_client::KubeClient;
use capyard_manifest::Scheme;
use capyard_simulation::ObjectKey;
use capyard_simulation::dry_run::{ChangeAction, Planner};
use jiff::Timestamp;
use serde_json::Value;

use super::blockers::{Baseline, find_caused_blockers};
use super::changes::{Plan, PlanSection, PlannedChange};
use super::projected_state::{AffectedCluster, ProjectedState};
use super::prune::find_stale_objects;
use crate::apply::{Batch, DryRunObject};
use crate::builtins::Builtins;
use crate::fleet::references::find_reachable;
use crate::fleet::{ClusterId, Fleet, ObjectId, get_object_id, has_kind, is_template};
use crate::reporter::Reporter;
use crate::status::build_trees;

/// Computes the changes that applying `batch` causes. If `api` is `None`, the management cluster is
/// treated as empty.
pub async fn compute_plan(
    api: Option<&KubeClient>,
    builtins: &Builtins,
    scheme: Arc<Scheme>,
    batch: &Batch<'_>,
    is_pruning: bool,
    reporter: &dyn Reporter,
) -> Result<Plan> {
    let mut state = ProjectedState::read(api, &scheme, batch).await?;
    let stale_objects = find_stale_objects(&state, batch);
    let simulator = ClusterSimulator::new(builtins, scheme.clone(), reporter);
    let changed_objects: Vec<_> = batch
        .objects
        .iter()
        .filter(|object| object.is_changed())
        .map(|object| (object.to_object_id(), object))
        .collect();

    let mut sections = Vec::new();
    // A template that several clusters share is listed only for the first one.
    let mut listed_ids = BTreeSet::new();
    let mut current_state = None;
    for AffectedCluster {
        id,
        object_ids,
        is_ready,
    } in state.find_affected_clusters(batch)
    {
        let cluster_changes: Vec<_> = changed_objects
            .iter()
            .filter(|(object_id, _)| object_ids.contains(object_id))
            .collect();
        let (pruned_templates, pruned_objects): (Vec<_>, Vec<_>) = stale_objects
            .iter()
            .filter(|object| is_pruning && object_ids.contains(&get_object_id(object)))
            .partition(|object| is_template(object));
        let is_changed = !(cluster_changes.is_empty()
            && pruned_templates.is_empty()
            && pruned_objects.is_empty());

        let mut section = create_section(builtins, &state.fleet, &id, &object_ids);
        // A ClusterClass and its templates are listed in the section that belongs to no cluster.
        let class = state
            .fleet
            .get_cluster(&id)
            .and_then(|cluster| state.fleet.get_class(cluster));
        let class_object_ids = find_reachable(&state.fleet, class);
        for (object_id, object) in &cluster_changes {
            if !class_object_ids.contains(object_id) && listed_ids.insert(object_id.clone()) {
                section.changes.push(describe_apply(object));
            }
        }
        section
            .changes
            .extend(pruned_objects.iter().copied().map(describe_deletion));

        let mut changed_ids: Vec<_> = cluster_changes
            .iter()
            .map(|(object_id, _)| object_id.clone())
            .collect();
        if is_changed || !is_ready {
            let deleted_keys = pruned_objects
                .iter()
                .map(|object| ObjectKey::new(&object.kind, object.namespace(), object.name()))
                .collect();
            let inputs = state.collect_inputs(api, &id, &object_ids).await?;
            changed_ids.extend(
                simulator
                    .simulate(&id, inputs, deleted_keys, &mut section)
                    .await?,
            );
        }
        if is_changed && !section.blockers.is_empty() {
            let current_state = match &mut current_state {
                Some(state) => state,
                None => current_state
                    .insert(ProjectedState::read(api, &scheme, &Batch::default()).await?),
            };
            let baseline = simulator.simulate_baseline(api, current_state, &id).await?;
            section.caused_blockers = find_caused_blockers(&section.blockers, &baseline);
        }
        section.unknown_effects.splice(
            0..0,
            list_unknown_effects(&state.fleet, &scheme, &object_ids, &changed_ids),
        );
        for template in pruned_templates {
            if listed_ids.insert(get_object_id(template)) {
                section.changes.push(describe_deletion(template));
            }
        }
        sections.push(section);
    }
    let unlisted_objects = changed_objects
        .iter()
        .filter(|(object_id, _)| !listed_ids.contains(object_id));
    let changes = unlisted_objects
        .map(|(_, object)| describe_apply(object))
        .collect();
    sections.insert(
        0,
        PlanSection {
            changes,
            ..PlanSection::default()
        },
    );
    Ok(Plan {
        sections,
        stale_objects,
        is_pruning,
    })
}

/// Computes the changes that capyard's controllers make to the objects that they take over.
pub(crate) async fn compute_takeover_plan(
    api: &KubeClient,
    builtins: &Builtins,
    reporter: &dyn Reporter,
) -> Result<Plan> {
    let scheme = Arc::new(builtins.build_registry().scheme);
    let mut state = ProjectedState::read(Some(api), &scheme, &Batch::default()).await?;
    state.replace_crds(&scheme);
    let simulator = ClusterSimulator::new(builtins, scheme, reporter);
    let mut sections = Vec::new();
    for (id, object_ids) in Vec::from_iter(state.list_clusters()) {
        let mut section = create_section(builtins, &state.fleet, &id, &object_ids);
        // The pause annotation on a Cluster does not pause its Machines, so only `spec.paused`
        // counts.
        section.is_paused = state
            .fleet
            .get_cluster(&id)
            .is_some_and(|cluster| cluster.spec["paused"] == true);
        let inputs = state.collect_inputs(Some(api), &id, &object_ids).await?;
        simulator
            .simulate(&id, inputs, Vec::new(), &mut section)
            .await?;
        sections.push(section);
    }
    Ok(Plan {
        sections,
        ..Plan::default()
    })
}

/// Runs the controllers on the objects of one cluster at a time.
struct ClusterSimulator<'a> {
    planner: Arc<Planner>,
    reporter: &'a dyn Reporter,
}

impl<'a> ClusterSimulator<'a> {
    fn new(builtins: &Builtins, scheme: Arc<Scheme>, reporter: &'a dyn Reporter) -> Self {
        Self {
            planner: Arc::new(builtins.build_planner(scheme)),
            reporter,
        }
    }

    /// Simulates the cluster `id` from `inputs`, and adds the changes and blockers to `section`.
    /// Returns the objects that the topology controller creates or changes.
    async fn simulate(
        &self,
        id: &ClusterId,
        inputs: Vec<Value>,
        deleted_keys: Vec<ObjectKey>,
        section: &mut PlanSection,
    ) -> Result<Vec<ObjectId>> {
        let _step = self
            .reporter
            .start_transient_step(&format!("Computing the plan for cluster {id}"));
        let planner = self.planner.clone();
        let result = tokio::task::spawn_blocking(move || {
            planner.compute_plan(inputs, &deleted_keys, Timestamp::now())
        })
        .await??;
        let topology_ids = result
            .topology_changes
            .iter()
            .map(|(kind, change)| ObjectId::new(kind, &id.namespace, &change.name))
            .collect();
        let machine_changes = result
            .machine_changes
            .into_iter()
            .map(|change| (Machine::KIND, change));
        for (kind, change) in result.topology_changes.into_iter().chain(machine_changes) {
            section.changes.push(PlannedChange {
                action: change.action,
                kind: kind.name.into(),
                name: change.name,
                changed_fields: change.changed_fields,
            });
        }
        if result.is_partial {
            section.unknown_effects.push(
                "the remaining changes: the simulation ended with more machines to delete".into(),
            );
        }
        section.blockers = result.blockers;
        Ok(topology_ids)
    }

    /// Simulates the cluster `id` in `state`, which holds the stored objects without the change.
    async fn simulate_baseline(
        &self,
        api: Option<&KubeClient>,
        state: &mut ProjectedState,
        id: &ClusterId,
    ) -> Result<Baseline> {
        let Some((_, object_ids)) = state.list_clusters().find(|(other_id, _)| other_id == id)
        else {
            return Ok(Baseline::default());
        };
        let is_blocked = build_trees(&state.fleet, std::slice::from_ref(id))
            .iter()
            .any(|tree| !tree.blockers.is_empty());
        let mut section = PlanSection::default();
        self.simulate(
            id,
            state.collect_inputs(api, id, &object_ids).await?,
            Vec::new(),
            &mut section,
        )
        .await?;
        Ok(Baseline {
            simulated_blockers: section.blockers,
            is_blocked,
        })
    }
}

fn create_section(
    builtins: &Builtins,
    fleet: &Fleet,
    id: &ClusterId,
    object_ids: &BTreeSet<ObjectId>,
) -> PlanSection {
    let is_local_kind = |object_id: &ObjectId| {
        builtins
            .local_provider
            .kinds
            .iter()
            .any(|kind| kind.name == object_id.kind)
    };
    let mut infrastructure_ids = object_ids
        .iter()
        .filter(|object_id| object_id.group == group::INFRASTRUCTURE)
        .peekable();
    PlanSection {
        cluster_id: Some(id.clone()),
        is_local: infrastructure_ids.peek().is_some() && infrastructure_ids.all(is_local_kind),
        is_paused: fleet
            .get_cluster(id)
            .is_some_and(|cluster| cluster.spec["paused"] == true || cluster.metadata.is_paused()),
        ..PlanSection::default()
    }
}

/// Describes each third-party control plane and each MachinePool in `object_ids` that is affected
/// by `changed_ids`. The simulator does not run the controllers that manage their machines.
fn list_unknown_effects(
    fleet: &Fleet,
    scheme: &Scheme,
    object_ids: &BTreeSet<ObjectId>,
    changed_ids: &[ObjectId],
) -> Vec<String> {
    let objects = object_ids.iter().filter_map(|id| fleet.get(id));
    let is_affected = |object| {
        find_reachable(fleet, [object])
            .iter()
            .any(|id| changed_ids.contains(id))
    };
    let mut effects = Vec::new();
    for cluster in objects
        .clone()
        .filter(|object| has_kind(object, &Cluster::KIND))
    {
        if let Some(control_plane) = fleet.get_control_plane(cluster)
            && scheme
                .find_definition(&control_plane.kind.group, &control_plane.kind.name)
                .is_none()
            && is_affected(control_plane)
        {
            effects.push(format!(
                "effect on the machines of the external {}",
                control_plane.display_name()
            ));
        }
    }
    for pool in objects.filter(|object| has_kind(object, &MachinePool::KIND) && is_affected(object))
    {
        effects.push(format!(
            "effect on the provider-managed instances of {}",
            pool.display_name()
        ));
    }
    effects
}

fn describe_apply(object: &DryRunObject) -> PlannedChange {
    PlannedChange {
        action: if object.before.is_some() {
            ChangeAction::Update
        } else {
            ChangeAction::Create
        },
        kind: object.document.kind().into(),
        name: object.document.name().into(),
        changed_fields: object.list_changed_fields(),
    }
}

fn describe_deletion(object: &ContractObject) -> PlannedChange {
    PlannedChange {
        action: ChangeAction::Delete,
        kind: object.kind.name.to_string(),
        name: object.name().into(),
        changed_fields: Vec::new(),
    }
}
