"""The figures as ratios, beside the goal for each."""

from typing import NamedTuple


class Goal(NamedTuple):
    work: str
    row: str
    ours: str
    other: str
    times: float  # how many times as fast as the other we mean to be
    less: str = ""  # a figure that is taken off ours


def _within(factor):
    return 1 / factor


GOALS = [
    Goal("Batch on Slurm", "slurm_batch", "ours, cold", "Cromwell, cold", 3),
    Goal("Warm batch", "slurm_batch", "ours, warm", "Cromwell, warm", 10),
    Goal("Scatter on Slurm", "slurm_scatter", "ours (WDL), cold", "Cromwell, cold", 30),
    Goal("Scatter with Apptainer", "apptainer_scatter", "ours (WDL), cold", "miniwdl-slurm, cold", 4),
    Goal("Scatter on Kubernetes", "kubernetes_scatter", "ours (CWL), cold", "Calrissian, cold", 3),
    Goal("Chain on Kubernetes", "kubernetes_chain", "ours (CWL), cold", "Calrissian, cold", 2),
    Goal(
        "The same in one container", "kubernetes_scatter", "ours in one container (CWL), cold", "Calrissian, cold", 10
    ),
    Goal("Chain with Apptainer", "slurm_chain", "ours with Apptainer (WDL), cold", "miniwdl-slurm, cold", 2),
    Goal("Chain on Slurm, WDL", "slurm_chain", "ours (WDL), cold", "Cromwell, cold", 4),
    Goal("Chain on Slurm, CWL", "slurm_chain", "ours (CWL), cold", "Toil, cold", 1),
    Goal("Warm scatter", "slurm_scatter", "ours (WDL), warm", "Cromwell, warm", 5),
    Goal("Warm scatter, scheduled", "slurm_scheduled", "scatter, warm", "2 empty tasks", _within(2)),
    Goal("Explain", "apptainer_scatter", "ours (WDL), explain", "miniwdl-slurm, warm", _within(3)),
    *(
        Goal(
            f"{shape} on {site}, less our start-up",
            f"{site.lower()}_sleeps",
            f"{shape}: ours (WDL), cold",
            f"{shape}: {peer}, cold",
            _within(1.1),
            less="start-up (WDL), cold",
        )
        for site, peer in (("Slurm", "sbatch"), ("Kubernetes", "bare pods"))
        for shape in ("long jobs", "uneven jobs")
    ),
    Goal("A second cohort on Slurm", "slurm_cohort", "with right_size", "without right_size", 3),
    Goal("Parsing 100 workflows", "local_parse", "ours", "by hand", _within(2)),
]


def report(medians):
    """A table and a Mermaid chart of the goals whose figures are there."""
    found = [
        (goal, medians[goal.row, goal.ours] - medians.get((goal.row, goal.less), 0), medians[goal.row, goal.other])
        for goal in GOALS
        if {(goal.row, goal.ours), (goal.row, goal.other)} <= medians.keys()
    ]
    yield from ("| Work | Ours, s | Beside | Its s | Times as fast | Goal |", "|---|---|---|---|---|---|")
    for goal, ours, other in found:
        name = goal.other.rpartition(": ")[2].removesuffix(", cold")
        yield f"| {goal.work} | {ours:.1f} | {name} | {other:.1f} | {other / ours:.2f} | {goal.times:.2g} |"
    races = {goal.work: round(other / ours, 1) for goal, ours, other in found if goal.times >= 1}
    labels = ", ".join(f'"{work}"' for work in races)
    yield from ("", "```mermaid", "xychart-beta horizontal", f"  x-axis [{labels}]")
    yield from ('  y-axis "Times as fast as the peer"', f"  bar {list(races.values())}", "```")
