"""Every name of Flower's that is not in its public API, and the checks that a release has them.

Flower moves these between releases, so no other module imports one. A name is looked up on its
first use, as `private.NAME`, and `check` looks up all of them before a run.
"""

import inspect
import pkgutil
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import flwr
from flwr.app import Array, Message, Metadata, RecordDict
from flwr.clientapp import ClientApp

from testbed.core.errors import InputError

NEWEST_TESTED = "1.42"

# The modules of `flwr` that have held each name, the newest first.
_HOMES = {
    "make_message": ("app.message.message", "common.message"),
    "remove_content_from_message": ("app.message.message", "common.message"),
    "ErrorCode": ("common.constant",),
    "SUPERLINK_NODE_ID": ("common.constant",),
    "NodeInfo": ("proto.node_pb2",),
    "Run": ("supercore.run", "common.typing"),
    "load_app": ("supercore.object_ref", "common.object_ref"),
    "get_flwr_home": ("supercore.utils",),
    "update_console_handler": ("supercore.logger", "common.logger"),
    "telemetry": ("supercore", "common"),
    "secaggplus_constants": ("common.secure_aggregation",),
    "recorddict_compat": ("compat.common", "common"),
    "GridClientProxy": ("server.compat.grid_client_proxy",),
    "now": ("common",),
    "sample_nodes": ("serverapp.strategy.strategy_utils",),
    "fit_clients": ("server.server",),
    "evaluate_clients": ("server.server",),
}
# Only `transport: flower` needs these.
_DEPLOYMENT_HOMES = {
    "build_fab_from_disk": ("cli.build",),
    "LoadClientAppError": ("clientapp.client_app",),
    "run_from_proto": ("common.serde",),
    "StartRunRequest": ("proto.control_pb2",),
    "Fab": ("proto.fab_pb2",),
    "AcquireTaskRequest": ("proto.runtime_pb2",),
    "PullTaskInputRequest": ("proto.runtime_pb2",),
    "TaskType": ("supercore.constant",),
    "ControlHttpClient": ("supercore.control.control_http_client",),
    "HeartbeatSender": ("supercore.heartbeat",),
    "make_task_heartbeat_fn_http": ("supercore.heartbeat",),
    "make_simple_http_retry_invoker": ("supercore.retry",),
    "RuntimeHttpClient": ("supercore.runtime",),
    "SubprocessExecutor": ("supercore.superexec.executor.subprocess_executor",),
    "LaunchResult": ("supercore.superexec.executor.types",),
    "run_superexec": ("supercore.superexec.run_superexec",),
    "HttpGrid": ("superlink.grid",),
    "create_app": ("superlink.main",),
    "main": ("supernode",),
    "flower_superlink": ("superlink.cli",),
    "flower_supernode": ("supernode.cli",),
    "_init_connection": ("supernode.start_client_internal",),
    "run_clientapp": ("supernode.runtime.run_clientapp",),
    "get_load_client_app_fn": ("supernode.runtime.run_clientapp",),
}
# The attributes that we use of each name.
_ATTRIBUTES = {
    "ErrorCode": "CLIENT_APP_RAISED_EXCEPTION MESSAGE_UNAVAILABLE NODE_UNAVAILABLE "
    "REPLY_MESSAGE_UNAVAILABLE",
    "Run": "create_empty",
    "telemetry": "state",
    "secaggplus_constants": "RECORD_KEY_CONFIGS Key Stage",
    "recorddict_compat": "evaluateins_to_recorddict fitins_to_recorddict parameters_to_arrayrecord "
    "recorddict_to_evaluateres recorddict_to_fitres",
    "SubprocessExecutor": "launch",
    "HttpGrid": "_runtime_client",
}
# For each function that we replace, one of Flower's that must call it by that name.
_CALLERS = {
    "sample_nodes": "flwr.serverapp.strategy:FedAvg.configure_train",
    "fit_clients": "flwr.server:Server.fit_round",
    "evaluate_clients": "flwr.server:Server.evaluate_round",
    "_init_connection": "flwr.supernode.start_client_internal:start_client_internal",
    "get_load_client_app_fn": "flwr.supernode.runtime.run_clientapp:run_clientapp",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES and name not in _DEPLOYMENT_HOMES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return _find(name)


def check(deployment: bool = False) -> None:
    """Raises InputError for the first thing that the installed release lacks."""
    for name in _DEPLOYMENT_HOMES if deployment else _HOMES:
        _find(name)
    fields = vars(Array("uint8", (0,), "bytes", b""))
    if {name for name in fields if name[0] != "_"} != {"dtype", "shape", "stype", "data"}:
        raise _unsupported("keeps other fields in an Array")
    metadata = Metadata(1, "", 0, 0, "", "", 0.0, 1.0, "query")
    if not {"_message_id", "_run_id"} <= vars(metadata).keys():
        raise _unsupported("keeps a message's ids elsewhere")
    if not hasattr(ClientApp(), "_registered_funcs"):
        raise _unsupported("keeps a ClientApp's functions elsewhere")


def replace(name: str, replacement: Callable[..., Any]) -> None:
    """Takes the place of a function in every module of Flower's that has imported it."""
    original = _find(name)
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("flwr.") and vars(module).get(name) is original:
            setattr(module, name, replacement)


def set_identity(run_id: int, node_id: int) -> None:
    """What Flower stamps on new messages. Before release 1.38 it stamps zeros."""
    if identity := _first("TaskIdentity", ("supercore.task_identity",)):
        identity.run_id, identity.node_id, identity.task_id = run_id, node_id, node_id
    try:
        Message(RecordDict(), 0, "query")
    except RuntimeError as error:
        raise _unsupported(f"cannot make a message here ({error})") from error


def set_message_id(message: Message, message_id: str) -> None:
    vars(message.metadata)["_message_id"] = message_id


def set_run_id(message: Message, run_id: int) -> None:
    vars(message.metadata)["_run_id"] = run_id


def handled_types(app: ClientApp) -> set[str]:
    """The message types that have a function, such as `train.default`. Empty for a `client_fn`."""
    return set(app._registered_funcs)


@cache
def _find(name: str) -> Any:
    homes = _HOMES.get(name) or _DEPLOYMENT_HOMES[name]
    found = _first(name, homes)
    if found is None:
        raise _unsupported(f"has no flwr.{homes[0]}.{name}")
    for attribute in _ATTRIBUTES.get(name, "").split():
        if not hasattr(found, attribute):
            raise _unsupported(f"has no {name}.{attribute}")
    if name in _CALLERS and not _calls(_CALLERS[name], name, found):
        raise _unsupported(f"does not call {name} in {_CALLERS[name]}")
    return found


def _first(name: str, homes: tuple[str, ...]) -> Any:
    for home in homes:
        for place in (f"flwr.{home}:{name}", f"flwr.{home}.{name}:"):  # An attribute, or a module.
            with suppress(ImportError, AttributeError):
                return pkgutil.resolve_name(place)
    return None


def _calls(place: str, name: str, function: object) -> bool:
    with suppress(ImportError, AttributeError):
        caller = inspect.unwrap(pkgutil.resolve_name(place))
        return name in caller.__code__.co_names and caller.__globals__.get(name) is function
    return False


def _unsupported(cause: str) -> InputError:
    return InputError(
        f"Flower {flwr.__version__} {cause}, which testbed needs. Upgrade testbed, or install a "
        f"release that it was tested with: pip install 'flwr=={NEWEST_TESTED}.*'"
    )
