"""Finding the best way to train a model within a RAM budget."""

from packgrad.searching.configuration import Configuration
from packgrad.searching.results import Row, SearchResult
from packgrad.searching.rounds import search

__all__ = ["Configuration", "Row", "SearchResult", "search"]
