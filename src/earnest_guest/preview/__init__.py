"""Bounded descriptions of values, however large or broken they are."""

from earnest_guest.preview._contents import checksum
from earnest_guest.preview._preview import preview
from earnest_guest.preview._summary import summary

__all__ = ["checksum", "preview", "summary"]
