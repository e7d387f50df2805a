"""Keeps Typer's help and its errors of usage free of words about its own workings."""

from typing import Any

import typer
from typer.core import TyperGroup


class PlainGroup(TyperGroup):
    def __init__(self, **keywords: Any) -> None:
        super().__init__(**keywords)
        context = typer.Context(self)
        for command in (self, *self.commands.values()):
            for parameter in command.get_params(context):
                if getattr(parameter, "is_flag", False):
                    # A flag takes no value, so it has no type to show.
                    vars(parameter)["display_type_rich"] = lambda ctx: None

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except typer.BadParameter as error:
            error.message = error.message.removeprefix("Value error, ")
            raise
