from greenroom.actors.handle.service import Service


class Export(Service):
    pass
