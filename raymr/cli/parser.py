"""An argument parser whose errors are one line, as all of raymr's refusals are."""

import argparse
from typing import Any, NoReturn

from raymr.errors import UsageError


class Parser(argparse.ArgumentParser):
    """Raises UsageError. It takes no abbreviations, since a new flag would change their meaning."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options, allow_abbrev=False)

    def flags(self) -> list[str]:
        """The long flags that it takes."""
        return [flag for flag in self._option_string_actions if flag.startswith("--")]

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")
