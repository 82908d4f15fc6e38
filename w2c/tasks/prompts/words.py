"""The generators' words (model-written). Each generator keeps those that are one token for the model."""

NAMES = """
Aaron Adam Alan Albert Alex Alice Amanda Amy Andrew Angela Anna Anne Anthony Arthur Barbara Ben Beth Bill Bob Brad Brian
Bruce Carl Carol Catherine Charles Charlie Chris Claire Colin Craig Dan Daniel Dave David Dean Dennis Diana Donald Doug
Edward Elizabeth Ellen Emily Emma Eric Eva Frank Fred Gary George Gordon Grace Greg Hannah Harry Helen Henry Howard Ian
Isaac Jack Jacob Jake James Jane Janet Jason Jean Jeff Jennifer Jeremy Jerry Jessica Jim Joan Joe John Jonathan Joseph
Josh Julia Julie Justin Karen Karl Kate Keith Kelly Ken Kevin Kim Kyle Larry Laura Lauren Leo Linda Lisa Louis Lucy Luke
Margaret Maria Marie Mark Martha Martin Mary Matt Matthew Max Michael Michelle Mike Nancy Nathan Neil Nick Oliver Oscar
Patrick Paul Peter Philip Rachel Ralph Rebecca Richard Rick Robert Roger Rose Roy Ruth Ryan Sally Sam Samuel Sara Sarah
Scott Sean Simon Stephen Steve Steven Susan Ted Thomas Tim Todd Tom Tony Victor Victoria Walter William
""".split()  # noqa: SIM905

PLACES = "market station library harbour museum beach cafe park hotel school office garden".split()  # noqa: SIM905
GIFTS = "book key ticket letter coat bottle map pen ring cake ball drink".split()  # noqa: SIM905

EVENTS = """
war siege reign voyage drought famine alliance dispute dynasty empire feud journey marriage occupation plague rebellion
rivalry strike treaty trial truce conflict expedition friendship migration project
""".split()  # noqa: SIM905

NOUNS = """
account acid actor agent air album angle animal apple arm army art baby bag balance band bank basket bath bear bed bell
bird blood board boat body bone border box brain branch bread bridge brother brush butter camera camp candle canal car
castle cat chain chair cheese chest child church circle city clock cloud coal coast coffee copper corn cotton council
country cow crown cup dance desert desk diamond dinner doctor dog door dragon dream dress drum dust eagle earth edge egg
energy engine event eye face factory family farm feather field finger fire fish flag floor flower forest fox frame fruit
game garden gas gate ghost glass goat gold grain grass ground guard guitar hair hall hammer hand harbor hat heart hill
history honey horse hospital house ice idea image industry ink insect iron island jacket jazz jet job journal judge
juice jungle kitchen king knee knife knight lady lake lamp land language law leaf leather lemon light line lion lock
machine magic market meat metal milk mirror money monkey moon mountain mouse music nail nation needle nerve nest network
night noise nose number nurse ocean office oil onion opera orange oven owner paint paper party pencil piano picture pig
pilot pipe planet plate pocket potato prince quarter queen question rabbit radio rain record rice river road rock roof
room root rope salt sand school sea shadow sheep ship shoe silver sky snake snow soldier song spring star steam steel
stone storm street sugar summer sun table tail teacher temple thread tiger tooth tower town train tree truck uncle union
unit university valley vehicle village voice wall water wave weather wheel window wine winter wolf wood wool yard youth
""".split()  # noqa: SIM905
