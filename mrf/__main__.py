"""`python -m mrf` is the `mrf` command."""

from mrf.cli import main

if __name__ == "__main__":
    main(prog_name="mrf")
