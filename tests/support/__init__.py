"""The rigs that tests share: databases, servers, modules, a model and the simulation."""
