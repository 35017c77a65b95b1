"""The live page. `views` turns an `address` into HTML; `static/page.js` keeps that up to date.

Charts, tiles and matrices are those of `reports`. The page only chooses what to show, and links it.
"""
