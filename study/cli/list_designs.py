from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    """It takes none."""


def main(arguments: Namespace) -> None:
    from ..design.config import built_in_designs

    designs = built_in_designs()
    for name, description in designs.items():
        print(f"{name:<{max(map(len, designs)) + 2}}{description}")
