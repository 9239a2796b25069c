"""Makes `python -m infantsim` equivalent to the `infantsim` command."""

from infantsim.cli.main import main

if __name__ == "__main__":
    main(prog_name="infantsim")
