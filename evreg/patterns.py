"""Regular expressions that are compiled on first use. A command imports a hundred, and uses a few."""

import re
from typing import Any, AnyStr, cast


class _Uncompiled:
    def __init__(self, source: Any, flags: int) -> None:
        self._source, self._flags = source, flags

    def __getattr__(self, name: str) -> Any:
        vars(self)[name] = found = getattr(re.compile(self._source, self._flags), name)
        return found


def lazy_pattern(source: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """Call its methods: the functions of `re` do not take it."""
    return cast("re.Pattern[AnyStr]", _Uncompiled(source, flags))
