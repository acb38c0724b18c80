"""What the commands print. File names and records may hold bytes that would drive a terminal."""

import logging

import click

from compressor.display import printable


def say(text: str, err: bool = False) -> None:
    click.echo(printable(text), err=err)


class Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))
