"""recbole-fair models : each model, and what it supports."""

from collections.abc import Sequence

from recbole_fairness.cli.parsing import Parser


def main(arguments: Sequence[str]) -> None:
    Parser(prog="recbole-fair models", description="List each model, and what it supports.").parse(arguments)

    from recbole_fairness.plugin.support import model_rows
    from recbole_fairness.report.tables import Table
    from recbole_fairness.report.terminal import print_table

    print_table(Table("Models", ["model", "kind", "audited and debiased", "why not more"], model_rows()))
