"""Watches strategies of both API styles for what a Grid cannot see: rounds, metrics, the model."""

from collections.abc import Callable, Iterator
from functools import wraps
from numbers import Integral
from typing import Any

from flwr.app import ArrayRecord
from flwr.common import Parameters
from flwr.server import Server
from flwr.server.strategy import Strategy as LegacyStrategy
from flwr.server.workflow import DefaultWorkflow
from flwr.serverapp.strategy import Result, Strategy

from testbed.flower.hooks import Call, add_hooks
from testbed.flower.private import recorddict_compat
from testbed.flower.rounds import Rounds


def observe(rounds: Rounds, will_train: Callable[[object], None] = lambda strategy: None) -> None:
    """Holds for the rest of the process, and for classes that the app defines later."""
    hooks = _StrategyHooks(rounds, will_train)
    add_hooks(
        Strategy,
        at_every_level={"start"},  # An override may pass an `evaluate_fn` of its own to `super()`.
        start=hooks.start,
        configure_train=hooks.configure_train,
        aggregate_train=hooks.aggregate_train,
        aggregate_evaluate=hooks.aggregate_evaluate,
    )
    add_hooks(
        LegacyStrategy,
        configure_fit=hooks.configure_fit,
        aggregate_fit=hooks.aggregate_fit,
        aggregate_evaluate=hooks.aggregate_loss,
        evaluate=hooks.evaluate,
    )
    add_hooks(Server, fit=hooks.run)
    add_hooks(DefaultWorkflow, __call__=hooks.run)


def _round_in(call: Call) -> object:
    number = call.first(Integral)  # type: ignore[type-abstract]
    return object() if number is None else number


class _StrategyHooks:
    def __init__(self, rounds: Rounds, will_train: Callable[[object], None]) -> None:
        self._rounds, self._will_train = rounds, will_train

    def start(self, call: Call) -> Any:
        call.replace("evaluate_fn", self._reporting)
        self._rounds.saw_model(call.first(ArrayRecord))
        result = call()
        if isinstance(result, Result):
            self._rounds.saw_model(result.arrays)
        self._rounds.end()
        return result

    def _reporting(self, evaluate_fn: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(evaluate_fn)
        def evaluate(*args: Any, **kwargs: Any) -> Any:
            with self._rounds.scoring():
                metrics = evaluate_fn(*args, **kwargs)
            self._rounds.saw_model(Call(evaluate_fn, args, kwargs).first(ArrayRecord))
            if hasattr(metrics, "items"):
                self._rounds.report("server.", metrics)
            return metrics

        return evaluate

    def configure_train(self, call: Call) -> Any:
        self._rounds.saw_model(call.first(ArrayRecord))
        self._will_train(call.args[0])
        self._rounds.begin(_round_in(call))
        return self._choosing(call)

    def _choosing(self, call: Call) -> Any:
        self._rounds.choosing = True
        try:
            result = call()
            return list(result) if isinstance(result, Iterator) else result
        finally:
            self._rounds.choosing = False

    def aggregate_train(self, call: Call) -> Any:
        with self._rounds.working("aggregation"):
            result = call()
        match result:
            case (arrays, metrics):
                self._rounds.saw_model(arrays)
                self._rounds.report("train.", metrics)
        return result

    def aggregate_evaluate(self, call: Call) -> Any:
        metrics = call()
        self._rounds.report("evaluate.", metrics)
        return metrics

    # The legacy API.

    def run(self, call: Call) -> Any:
        result = call()
        self._rounds.end()
        return result

    def configure_fit(self, call: Call) -> Any:
        self._saw(call.first(Parameters))
        self._will_train(call.args[0])
        self._rounds.begin(_round_in(call))
        instructions = self._choosing(call)
        self._rounds.sampled(len(instructions or ()))
        return instructions

    def aggregate_fit(self, call: Call) -> Any:
        with self._rounds.working("aggregation"):
            parameters, metrics = result = call()
        self._saw(parameters)
        self._rounds.report("train.", metrics)
        return result

    def aggregate_loss(self, call: Call) -> Any:
        return self._report_loss("evaluate.", call())

    def evaluate(self, call: Call) -> Any:
        with self._rounds.scoring():
            self._saw(call.first(Parameters))
            return self._report_loss("server.", call())

    def _report_loss(self, prefix: str, result: Any) -> Any:
        if result:
            self._rounds.report(prefix, {"loss": result[0], **(result[1] or {})})
        return result

    def _saw(self, parameters: object) -> None:
        if isinstance(parameters, Parameters) and parameters.tensors:
            model = recorddict_compat.parameters_to_arrayrecord(parameters, keep_input=True)
            self._rounds.saw_model(model)
