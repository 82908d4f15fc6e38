"""`python -m w2c`."""

from w2c.cli.app import main

if __name__ == "__main__":
    main()
