"""A sample sheet under a real scheduler: a run of 22 task instances for each sample."""

from benchmarks import ours, scheduler
from benchmarks.ours import COMMAND
from benchmarks.timing import timed


def seconds(hpc, samples, floors=True):
    """The whole of `airflow-wf submit --wait`, cold and warm, and then as many runs of empty tasks."""
    with ours.cluster(hpc) as first, scheduler.resident(first) as resident:
        with resident.workflow(ours.cluster(hpc), "sample", "wdl") as (dag_id, _):
            for run in ("cold", "warm"):
                yield f"ours, {run}", _submit(resident.airflow, dag_id, samples)
        if floors:
            yield "empty tasks, cold", resident.floor(22, samples)
            yield "empty tasks, 20 skipped", resident.floor("skipped", samples)
            yield "empty tasks in the triggerer", resident.floor("triggers", samples)


def _submit(airflow, dag_id, samples):
    sheet = airflow.folder / "sheet.csv"
    sheet.write_text("sample,number\n" + "".join(f"s{number},{number}\n" for number in range(samples)))
    done = timed([COMMAND, "submit", dag_id, sheet, "--wait"], airflow.folder, airflow.environment)
    squares = [int(line.split("\t")[2]) for line in done.out.splitlines()[1:]]
    assert squares == [number * number for number in range(samples)], done.out
    return done.seconds
