"""The CSS of reports.

Text takes the page's colour and lines are translucent, so it suits light and dark pages and notebooks.
A table knows its width in ems (`--ems`), so its type can shrink to fit a phone or a sheet of paper.
A page whose background is not the browser's own names it in `--paper`.
"""

STYLE = """
.streameval{font:14px/1.4 system-ui,sans-serif;display:flex;flex-wrap:wrap;gap:18px 36px;
 align-items:flex-start;font-variant-numeric:tabular-nums;margin-bottom:18px;
 print-color-adjust:exact;-webkit-print-color-adjust:exact}
.streameval>h3,.streameval>p,.streameval>dl,.streameval>.facts{flex:0 0 100%;margin:0;min-width:0;
 box-sizing:border-box}
.streameval>h3{border-top:1px solid #8884;padding-top:14px}
.streameval>h3+h3{border:0;padding:0;font-size:1em}
.streameval h3,.streameval p,.streameval dt,.streameval figcaption{overflow-wrap:anywhere}
.streameval>p,.streameval dt,.streameval small{opacity:.75}
.streameval a{color:inherit;text-decoration:underline;text-decoration-color:#2b7bd6;text-underline-offset:3px}
.streameval .notice{opacity:1;border-left:5px solid #d90;background:#d902;padding:8px 14px}
.streameval .notice+.notice{margin-top:-12px}
.streameval .notice.failed{border-color:#d33;background:#d332;font-weight:600}
.streameval .notice.passed{border-color:#2a9d5c;background:#2a9d5c1c}
.streameval dt,.streameval dd{float:none;width:auto;padding:0;margin:0;font-weight:400}
.streameval>dl{display:flex;flex-wrap:wrap;gap:10px}
.streameval>dl div{border:1px solid #8884;border-radius:6px;padding:8px 14px;min-width:108px}
.streameval>dl dd{font-size:22px}
.streameval .facts dl{display:grid;grid-template-columns:fit-content(40%) 1fr;gap:2px 16px;margin:0;
 font-size:13px}
.streameval .facts dd{overflow-wrap:anywhere;white-space:pre-wrap}
.streameval small{display:block;font-size:12px}
.streameval figure{margin:0;max-width:100%;min-width:0}
.streameval figcaption{font-weight:600;margin-bottom:6px;contain:inline-size;min-width:min(240px,70vw)}
.streameval .chart{flex:1 1 320px;max-width:460px}
.streameval .chart.time{flex-basis:440px;max-width:900px}
.streameval .chart.ranking{flex-basis:440px;max-width:620px}
.streameval .chart>small.across{text-align:center}
.streameval .legend{display:flex;flex-wrap:wrap;gap:2px 14px;margin-top:4px;font-size:12px}
.streameval .legend svg{display:inline;margin-right:5px;vertical-align:-1px}
.streameval svg{display:block;overflow:visible;font-size:12px;max-width:none}
.streameval svg text{fill:currentColor}
.streameval .point{outline:none}
.streameval .point:hover,.streameval .point:focus,.streameval .point.active{fill-opacity:.25}
.streameval .scroll{overflow-x:auto}
.streameval .scroll+.scroll{margin-top:12px}
.streameval table{border-collapse:collapse;table-layout:auto;margin:0;
 font-size:clamp(11px,(100vw - 32px)/var(--ems,1),13px)}
.streameval td,.streameval th{padding:.25em .6em;text-align:right;border-bottom:1px solid #8883}
.streameval td{white-space:nowrap}
.streameval th{font-weight:500}
.streameval thead th{vertical-align:bottom}
.streameval th:first-child{text-align:left}
.streameval tbody th{white-space:pre}
.streameval tbody .long{white-space:pre-wrap;overflow-wrap:anywhere;min-width:9em}
.streameval .heat td,.streameval .heat thead th{text-align:center;padding:.25em .35em;min-width:1.6em}
.streameval .heat .upright{writing-mode:vertical-rl;white-space:pre;display:inline-block}
.streameval .ranking table{width:100%;font-size:13px}
.streameval .ranking tr>*{border:0;padding:2px 0}
.streameval .ranking tbody th{text-align:right;padding-right:10px;width:1%}
.streameval .ranking tbody .long{width:36%}
.streameval .ranking .strip{position:relative;min-width:130px}
.streameval .ranking .strip svg{position:absolute;top:0;left:0}
.streameval .ranking .strip~*{padding-left:10px;width:1%}
.streameval .ranking tfoot td{text-align:center;white-space:normal}
@media screen and (max-width:600px){
 .streameval>dl div{flex:1 1 auto;padding:8px 10px}
 .streameval .ranking table{font-size:12px}
 .streameval .ranking tbody .long{min-width:6em}
 .streameval .matrix{width:100%}
 .streameval .scroll:has(.paged){container-type:inline-size;scroll-snap-type:x mandatory}
 .streameval .paged{table-layout:fixed;font-size:11px;
  width:calc(var(--first) + (100cqw - var(--first))*var(--columns)/min(var(--across),var(--columns)))}
 .streameval .paged th:first-child{position:sticky;left:0;z-index:1;background:var(--paper,Canvas);
  width:var(--first);box-sizing:border-box}
 .streameval .paged thead th+th{scroll-snap-align:end}
 .streameval .wide thead{display:none}
 .streameval .wide,.streameval .wide tbody{display:block;font-size:13px}
 .streameval .wide tr{display:flex;flex-wrap:wrap;border-bottom:1px solid #8884;padding:6px 0}
 .streameval .wide tbody th{flex:0 0 100%;border:0;padding:0;font-weight:600}
 .streameval .wide td{border:0;padding:2px 14px 2px 0;text-align:left;white-space:normal}
 .streameval .wide td::before{content:attr(data-name);display:block;font-size:11px;opacity:.75}
}
@media print{
 .streameval{display:block;font-size:12px}
 .streameval>*,.streameval>h3,.streameval>p,.streameval>dl,.streameval>.facts{margin:0 0 12px}
 .streameval .notice+.notice{margin-top:-8px}
 .streameval>dl,.streameval figure,.streameval tr,.streameval .notice{break-inside:avoid}
 .streameval>h3,.streameval>h3+p,.streameval>p:has(+dl){break-after:avoid}
 .streameval>dl{gap:6px}
 .streameval>dl div{padding:5px 7px;min-width:0}
 .streameval>dl dd{font-size:18px}
 .streameval small{font-size:10px}
 .streameval figure{display:inline-block;vertical-align:top;margin:0 2% 14px 0;max-width:98%}
 .streameval>.facts,.streameval figure:has(.scroll+.scroll){display:block;break-inside:auto}
 .streameval figcaption{break-after:avoid}
 .streameval .chart,.streameval .chart.time{width:48%}
 .streameval .chart.ranking{display:block;width:auto}
 .streameval svg{font-size:11px}
 .streameval .scroll{overflow:visible;break-inside:avoid}
 .streameval table{font-size:min(11px,180mm/var(--ems,1))}
 .streameval .ranking table{font-size:11px}
}
"""

# For a whole page. The shadows at a table's edges show while there is more of it to scroll to.
PAGE_STYLE = """
:root{color-scheme:light dark}
body{font-family:system-ui,sans-serif;margin:24px auto;padding:0 clamp(12px,3vw,24px);max-width:1400px}
h1{font-size:22px;overflow-wrap:anywhere}
@media screen{.streameval .scroll{background:
 linear-gradient(to right,var(--paper,Canvas) 50%,transparent) left/48px 100% no-repeat local,
 linear-gradient(to left,var(--paper,Canvas) 50%,transparent) right/48px 100% no-repeat local,
 linear-gradient(to right,#888a,transparent) left/16px 100% no-repeat,
 linear-gradient(to left,#888a,transparent) right/16px 100% no-repeat}}
@page{margin:12mm}
@media print{:root{color-scheme:light}body{margin:0;padding:0}h1{margin-top:0}}
"""
