"""The same runs under a real scheduler, from being queued to their end as Airflow records it."""

import contextlib
import itertools
import shutil
import tempfile
from datetime import datetime
from pathlib import Path

from airflow_wf_provider.hooks.rest_api import ENDED, route
from benchmarks.bed import WORKLOADS, inputs_of
from benchmarks.timing import check
from tests.support.airflow import Airflow

EXCLUDED = {"exclude": ["workloads/**"]}
FLOOR = """
from airflow.sdk import DAG, chain, task

for count in (2, 22):
    with DAG(f"floor_{count}"):
        chain(*(task(task_id=f"empty_{n}")(lambda: None)() for n in range(count)))
"""
# Each in a file of its own, since an empty task parses the whole of its file.
WARM_FLOOR = """
from airflow.sdk import DAG, chain, task
from airflow.sdk.exceptions import DownstreamTasksSkipped

def first():
    raise DownstreamTasksSkipped(tasks=[f"empty_{n}" for n in range(20)])

with DAG("floor_skipped"):
    skipped = (task(task_id=f"empty_{n}")(lambda: None)() for n in range(20))
    chain(task(first)(), *skipped, task(task_id="last", trigger_rule="none_failed")(lambda: 1)())
"""
TRIGGERS_FLOOR = """
from airflow.providers.standard.sensors.date_time import DateTimeSensorAsync
from airflow.sdk import DAG, chain

with DAG("floor_triggers"):
    options = {"target_time": "2000-01-01T00:00:00+00:00", "start_from_trigger": True, "end_from_trigger": True}
    chain(*(DateTimeSensorAsync(task_id=f"empty_{n}", **options) for n in range(22)))
"""


class Scheduler:
    def __init__(self, airflow):
        self.airflow, self._numbers = airflow, itertools.count()
        self.processes = airflow.processes

    def floor(self, tasks, runs=1):
        """Seconds for that many empty tasks in a row, in each of that many runs.

        "triggers" are 22 with no worker, and "skipped" are 22 whose first skips all but the last.
        """
        return self.timed([self.airflow.trigger(f"floor_{tasks}") for _ in range(runs)])

    @contextlib.contextmanager
    def workflow(self, opened, workload, language):
        """Yields the id of a new DAG, and its site."""
        with opened as site:
            name = f"{workload}_{next(self._numbers)}"
            workflows = {name: {"path": f"workloads/{workload}.{language}"}}
            config = {"sites": {"bench": site.settings}, "workflows": workflows, **EXCLUDED}
            self.airflow.write("airflow-wf.yaml", config)
            self.airflow.dag(name)
            yield name, site

    @contextlib.contextmanager
    def dag(self, opened, workload, count, language):
        """Yields a function that gives the seconds and the number of task instances of one more run."""
        with self.workflow(opened, workload, language) as (dag_id, site):

            def call():
                run = self.airflow.trigger(dag_id, inputs_of(workload, count)[language])
                seconds = self.timed([run])
                check(run.outputs, workload, count, site.on_host)
                return seconds, len(run.instances())

            yield call

    def timed(self, runs):
        moments = []
        for run in runs:
            self.airflow.until(lambda run=run: run.state in ENDED, f"the run of {run.dag_id}", seconds=3600)
            assert run.state == "success", run.failures()
            found = self.airflow.api.call("GET", route("dags", run.dag_id, "dagRuns", run.id))
            moments += [datetime.fromisoformat(found[moment]) for moment in ("queued_at", "end_date")]
        return (max(moments) - min(moments)).total_seconds()


@contextlib.contextmanager
def resident(site):
    """The embedded Airflow, after one untimed run."""
    with tempfile.TemporaryDirectory() as folder:
        airflow = Airflow(Path(folder), site.environment)
        shutil.copytree(WORKLOADS, airflow.dags / "workloads")
        airflow.write("airflow-wf.yaml", {"sites": {"bench": site.settings}, **EXCLUDED})
        airflow.write("floor.py", FLOOR)
        airflow.write("warm_floor.py", WARM_FLOOR)
        airflow.write("triggers_floor.py", TRIGGERS_FLOOR)
        with airflow.started():
            scheduler = Scheduler(airflow)
            scheduler.floor(2)
            yield scheduler
