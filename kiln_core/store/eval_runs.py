"""Store the scores of a task's runs as Kiln's eval runs."""

from collections.abc import Mapping

from kiln_core.store.disk import encode, project_folder, writing
from kiln_core.store.errors import Conflict, InvalidArtifact
from kiln_core.store.kiln_tasks import KilnTask, records_in
from kiln_core.store.kinds import CodeScorer
from kiln_core.store.reading import read_record
from kiln_core.store.record import header
from kiln_core.store.score_types import SCORE_RANGES


def save_eval_runs(scorer: CodeScorer, scored: Mapping[str, Mapping[str, float]]) -> int:
    if scorer.path is None or scorer.folder is None:
        raise Conflict(f"Save the scorer {scorer.key} first: eval runs are kept in its folder.")
    with writing(project_folder(scorer.path)) as writer:
        saved = CodeScorer.load_from_file(scorer.path)
        if saved.behaviour() != scorer.behaviour():
            raise Conflict(
                f"{saved.code_path} is not what gave these scores. Score the runs again."
            )
        rows = {id: _checked_scores(saved, id, scores) for id, scores in scored.items()}
        task_file = scorer.folder.parents[3] / "task.kiln"
        task = KilnTask.from_record(task_file, read_record(task_file, "task"))
        if strangers := rows.keys() - {run.id for run in task.runs(problems=[])}:
            raise Conflict(
                f"The run {min(strangers)} is not in {task.name!r}, the task of {scorer.key}. "
                "Save the scorer in the runs' task, with --task (task=)."
            )
        runs, files = scorer.folder / "runs", {}
        for _, old in records_in(runs, "eval_run"):
            if isinstance(old, dict) and old.get("eval_config_eval"):
                rows.pop(str(old.get("dataset_id")), None)
        for id, scores in rows.items():
            record = header() | {
                "dataset_id": id,
                "scored_run_id": id,
                "task_run_config_id": None,
                "eval_config_eval": True,
                "scores": scores,
                "model_type": "eval_run",
            }
            files[runs / str(record["id"]) / "eval_run.kiln"] = encode(record)
        if files:
            writer.publish_each(runs, files)
    return len(rows)


def _checked_scores(scorer: CodeScorer, id: str, scores: Mapping[str, float]) -> dict[str, float]:
    """Check a run's scores, since one eval run that Kiln cannot load hides all the others."""
    types = {key: type for key, type in scorer.score_keys.items() if type in SCORE_RANGES}
    if not types or scores.keys() != types.keys():
        raise InvalidArtifact(f"Run {id} has the scores {list(scores)}, not {list(types)}.")
    for key, value in scores.items():
        low, high = SCORE_RANGES[types[key]]
        if not isinstance(value, int | float) or not low <= value <= high:
            raise InvalidArtifact(f"Run {id}: {key} is {value!r}, not from {low:g} to {high:g}.")
    return {key: float(value) for key, value in scores.items()}
