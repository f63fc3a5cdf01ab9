"""`python -m fedclock` is the `fedclock` command, with this interpreter for the user's Python code."""

import os
import sys

from ._errors import Error
from ._process import command_environment, find_command

if __name__ == "__main__":
    try:
        command = find_command()
    except Error as error:
        sys.exit(f"error: {error}")
    os.execve(command, [command, *sys.argv[1:]], command_environment())
