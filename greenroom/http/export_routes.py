from greenroom.http.route import Endpoint

EXPORT_ROUTES: list[Endpoint] = []
