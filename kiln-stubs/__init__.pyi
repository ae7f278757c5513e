"""Types for `from kiln import tools`, which exists only in a call and in a test."""

from kiln import async_tools as async_tools
from kiln import tools as tools
