"""The live parts that checks and judges share during one run."""

from collections.abc import Awaitable, Callable, Collection, Hashable, Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from evreg.errors import BudgetSpent, EvregError, Interrupted
from evreg.models.config import SystemSpec
from evreg.systems.base import Checkout, System
from evreg.systems.bill import EnterCall
from evreg.systems.budget import Budget
from evreg.systems.caller import Caller, Throttle, create_system
from evreg.systems.python import PythonFunction
from evreg.systems.secrets import Redactor

T = TypeVar("T")


@dataclass(eq=False, repr=False)
class RunContext:
    """Things are opened before the first case, once each, and closed with `stack`."""

    checkout: Checkout
    stack: AsyncExitStack
    budget: Budget
    throttles: dict[Hashable, Throttle]  # runs that call the same model share its limits, as a sweep's variants do
    redactor: Redactor
    enter_call: EnterCall = lambda *_: None
    advisory: Collection[str] = ()  # the checks whose outage must not stop the run
    given_up: dict[str, str] = field(default_factory=dict)  # those of them that are out, and why
    _open: dict[Hashable, Any] = field(default_factory=dict)

    @contextmanager
    def tolerating(self, check: str) -> Iterator[None]:
        try:
            yield
        except EvregError as error:
            if check not in self.advisory or isinstance(error, BudgetSpent | Interrupted):
                raise
            self.given_up.setdefault(check, error.what)

    async def once(self, key: Hashable, create: Callable[[], Awaitable[T]]) -> T:
        if key not in self._open:
            self._open[key] = await create()
        opened: T = self._open[key]
        return opened

    async def caller(self, spec: SystemSpec, checkout: Checkout | None = None, system: System | None = None) -> Caller:
        """Without `system`, it is a judge's."""

        async def create() -> Caller:
            where = checkout or self.checkout
            called = system or create_system(spec, where)
            self.stack.push_async_callback(called.close)
            await called.start()
            key = spec.python, spec.command, spec.endpoint, spec.model.id, spec.concurrency, spec.requests_per_minute
            throttle = self.throttles.setdefault(key, Throttle(spec))
            return Caller(called, spec, where, self.budget, throttle, self.redactor, self.enter_call, system is None)

        return await self.once((id(spec), id(checkout)), create)

    async def function(self, target: str) -> PythonFunction:
        async def create() -> PythonFunction:
            function = PythonFunction(target, self.checkout)
            self.stack.push_async_callback(function.close)
            await function.start()
            return function

        return await self.once(target, create)
