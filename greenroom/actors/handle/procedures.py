from greenroom.actors.handle.service import Service


class Procedures(Service):
    pass
