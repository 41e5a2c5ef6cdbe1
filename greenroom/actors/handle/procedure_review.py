from greenroom.actors.handle.service import Service


class ProcedureReview(Service):
    pass
