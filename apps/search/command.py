"""The command line of `raymr search`."""


def main(argv: list[str]) -> int:
    raise NotImplementedError
