"""Under a real scheduler, a run's tasks share their logins, and no later run or try gets an old one."""

import contextlib

from tests.support.airflow import Airflow
from tests.support.hpc import hpc  # noqa: F401
from tests.support.sshd import own_sshd

STEPS = 6
CALLS = "\n".join(f"call say as s{n} {{ input: before = s{n - 1}.said }}" for n in range(1, STEPS))
CHAIN = f"""version 1.0
workflow chain {{
  call say as s0 {{ input: before = "" }}
  {CALLS}
  output {{ String said = s{STEPS - 1}.said }}
}}
task say {{
  input {{ String before }}
  command <<< echo "~{{before}}$RELEASE" >>>
  output {{ String said = read_string(stdout()) }}
}}
"""


def test_a_run_logs_in_less_than_its_tasks_and_sees_the_cluster_as_it_is(hpc):  # noqa: F811
    release = hpc.folder / "release"
    with own_sshd(hpc) as sshd, contextlib.ExitStack() as stack:
        airflow = Airflow(sshd.folder, {"AIRFLOW_CONN_HPC_LOGIN": sshd.connection()})
        site = hpc.site("slurm", container="none", setup=f"export RELEASE=$(cat {release})")
        airflow.write("airflow-wf.yaml", {"sites": {"hpc": site}})
        airflow.write("chain.wdl", CHAIN)
        stack.enter_context(airflow.started())
        for number in "12":
            release.write_text(number)
            run = airflow.trigger("chain")
            assert run.outputs == {"said": number * STEPS}
        assert 2 <= sshd.log.count("Accepted publickey") < 2 * len(run.instances())
        release.write_text("3")
        run.clear(f"s{STEPS - 1}")
        assert run.outputs == {"said": "2" * (STEPS - 1) + "3"}
