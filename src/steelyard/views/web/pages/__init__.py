"""The viewer's pages. Every module here that has `routes` is mounted, so a new page is a new file:

routes = web.RouteTableDef()
NAVIGATION = Link("Rate", "/rate")      # optional: an entry in the top bar

@routes.get("/rate")
async def rate(request: web.Request) -> web.Response:
    viewed = request.app[VIEWED]        # `source`, `options` and `store`: see `views.web.viewed`
    return render(request, "rate.html", ...)
"""
