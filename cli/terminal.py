"""What the commands print. File names and records may hold bytes that would drive a terminal,
and URLs may hold secrets."""

import logging

import click

from compressor.display import printable
from compressor.urls import without_secrets


def say(text: str, err: bool = False) -> None:
    click.echo(printable(without_secrets(text)), err=err)


class Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(without_secrets(super().format(record)))
