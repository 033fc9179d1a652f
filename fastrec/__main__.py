"""The `fastrec` command, which says what to install if the `train` extra is missing."""

import sys


def main() -> None:
    try:
        from fastrec.cli import app

        app(prog_name="fastrec")
    except ModuleNotFoundError as error:
        sys.exit(
            f"fastrec: the command needs the 'train' extra ({error}). "
            'In a clone of fastrec, run: pip install ".[train]"'
        )


if __name__ == "__main__":
    main()
