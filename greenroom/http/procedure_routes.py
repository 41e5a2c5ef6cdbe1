from greenroom.http.route import Endpoint

PROCEDURE_ROUTES: list[Endpoint] = []
