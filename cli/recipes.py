"""--recipe: the flags that a recipe stands for."""

from collections.abc import Callable
from functools import wraps
from typing import Any, cast

import click
from click.core import ParameterSource

from compressor.cli.flags import HELP, F, kept
from compressor.settings import Flags, Options
from compressor.tokenizing.resolver import find


def given(values: Options) -> Flags:
    """The flags that the user set, as against those left at their defaults."""
    source = click.get_current_context().get_parameter_source
    return {k: v for k, v in values.items() if source(k) not in (None, ParameterSource.DEFAULT)}


def with_recipe(values: Options, cuts: bool, codes: bool) -> Flags:
    """The values with the recipe's in their place, and under "recipe" the recipe itself."""
    if values["recipe"] is None:
        return dict(values)
    asked = given(values)
    recipe = kept("recipe", lambda: find(values["recipe"], asked))
    split = vars(recipe.split_settings(asked)) if cuts else {}
    code = vars(recipe.code_settings(asked)) if codes else {}
    # Both stages have a prior and a codebook, and only one of them may have filled it in.
    implied = code | {k: v for k, v in split.items() if v is not None or k not in code}
    return {**values, **implied, "recipe": recipe}


recipe_flag = click.option("--recipe", metavar="NAME|FOLDER", help=HELP["recipe"])


def takes_recipe(cuts: bool, codes: bool) -> Callable[[F], F]:
    """Give a command --recipe, and call it `with_recipe`. It must be the innermost decorator."""

    def decorate(command: F) -> F:
        @wraps(command)
        def resolved(**values: Any) -> None:
            command(**with_recipe(values, cuts, codes))

        return cast(F, recipe_flag(resolved))

    return decorate
