"""Hybrid search over memories and procedures. Nothing is loaded until it is first used."""

from greenroom.actors.knowledge.search.search import Search, open_search
from greenroom.actors.knowledge.search.sources import EmbeddingSettings

__all__ = ["EmbeddingSettings", "Search", "open_search"]
