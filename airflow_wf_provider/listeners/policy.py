"""Keeps our listeners from breaking other DAGs.

While any listener is registered, Airflow refuses a DAG with `end_from_trigger`, since listeners never hear of such a
task's end. Ours care only for our own tasks, and act only in the scheduler and the API server, which parse no DAG.
"""

from typing import Any

from airflow.policies import hookimpl


@hookimpl
def dag_policy(dag: Any) -> None:
    """Airflow calls this just before that check."""
    if any(getattr(task, "end_from_trigger", False) for task in dag.tasks):
        from airflow.listeners.listener import get_listener_manager

        manager = get_listener_manager().pm
        for name, listener in manager.list_name_plugin():
            if name.startswith(f"{__package__}."):
                manager.unregister(listener)
