"""The network `ABC` of `format_oracles`, written by hand in each format."""

BIF_HEAD = """network abc {
}
variable a { type discrete [ 2 ] { a0, a1 }; }
variable b { type discrete [ 3 ] { b0, b1, b2 }; }
variable c { type discrete [ 2 ] { c0, c1 }; }
probability ( a ) { table 0.25, 0.75; }
probability ( b ) { table 0.2, 0.3, 0.5; }
"""

BIF = (
    BIF_HEAD
    + """probability ( c | a, b ) {
  (a1, b1) 0.55, 0.45;
  (a0, b0) 0.1, 0.9;
  (a1, b2) 0.65, 0.35;
  (a0, b2) 0.3, 0.7;
  (a1, b0) 0.4, 0.6;
  (a0, b1) 0.2, 0.8;
}"""
)

CHILD_FASTEST = "0.1 0.9 0.2 0.8 0.3 0.7 0.4 0.6 0.55 0.45 0.65 0.35"
FIRST_PARENT_FASTEST = "0.1 0.9 0.4 0.6 0.2 0.8 0.55 0.45 0.3 0.7 0.65 0.35"

NET = """net { node_size = (80 40); label = "100% {sure}; \\"quoted\\""; }
node a { states = ("a0" "a1"); }
discrete node b { states = (b0 b1 b2); } % aGrUM leaves out the quotes
node c { position = (1 -2); states = ("c0" "c1"); }
potential (a) { data = (0.25 0.75); }
potential (b |) { data = (0.2 0.3 0.5); }
potential (c | a b) {
  data = (((0.1 0.9) (0.2 0.8) (0.3 0.7))  % a = a0
          ((0.4 0.6) (0.55 0.45) (0.65 0.35)));
}"""

XMLBIF = f"""<?xml version="1.0"?>
<!DOCTYPE BIF [<!ELEMENT BIF (NETWORK)*><!ATTLIST VARIABLE TYPE (nature|decision) "nature">]>
<BIF VERSION="0.3"><NETWORK><NAME>abc</NAME>
<VARIABLE TYPE="nature"><NAME>a</NAME><OUTCOME>a0</OUTCOME><OUTCOME>a1</OUTCOME></VARIABLE>
<VARIABLE><NAME>b</NAME><OUTCOME>b0</OUTCOME><OUTCOME>b1</OUTCOME><OUTCOME>b2</OUTCOME></VARIABLE>
<VARIABLE><NAME> c </NAME><OUTCOME>c0</OUTCOME><OUTCOME>c1</OUTCOME></VARIABLE>
<DEFINITION><FOR>a</FOR><TABLE>0.25 <!-- a1: --> 0.75</TABLE></DEFINITION>
<DEFINITION><FOR>b</FOR><TABLE>0.2 0.3 0.5</TABLE></DEFINITION>
<DEFINITION><FOR>c</FOR><GIVEN>a</GIVEN><GIVEN>b</GIVEN><TABLE>{CHILD_FASTEST}</TABLE></DEFINITION>
</NETWORK></BIF>"""

XDSL_TEMPLATE = """<?xml version="1.0" encoding="ISO-8859-1"?>
<smile version="1.0" id="abc"><nodes>
<cpt id="a"><state id="a0"/><state id="a1"/><probabilities>0.25 0.75</probabilities></cpt>
<cpt id="b"><state id="b0"/><state id="b1"/><state id="b2"/>
<probabilities>0.2 0.3 0.5</probabilities></cpt>
<{0} id="c"><state id="c0"/><state id="c1"/><parents>a b</parents>
{1}</{0}>
</nodes></smile>"""

XDSL = XDSL_TEMPLATE.format("cpt", f"<probabilities>{CHILD_FASTEST}</probabilities>")

UAI = f"""BAYES
3
2 3 2
3
3 0 1 2
1 0
1 1

12 {CHILD_FASTEST}
2 0.25 0.75
3 0.2 0.3 0.5"""

DSC = """belief network "abc"
node a { type : discrete [ 2 ] = { "a0", "a1" }; }
node b { name : "b; or not"; type : discrete [ 3 ] = { "b0", "b1", "b2" }; }
node c { type : discrete [ 2 ] = { "c0", "c1" }; position : (1, 2); }
probability ( a ) { 0.25, 0.75; }
probability ( b ) { 0.2, 0.3, 0.5; } // a root's row has no label
probability ( c | a, b ) {
  (0, 0) : 0.1, 0.9; (1, 0) : 0.4, 0.6; (0, 1) : 0.2, 0.8;
  (1, 1) : 0.55, 0.45; (0, 2) : 0.3, 0.7; default : 0.65, 0.35;
}"""

DNE = """// ~->[DNET-1]->~
bnet abc {
visual V1 { nodefont = font {shape= "Arial"; size= 9;}; NodeSet Node {Color = 0xc0;}; };
node a { kind = NATURE; states = (a0, a1); parents = (); probs = (0.25, 0.75); };
node b { discrete = TRUE; states = (b0, b1, b2); probs = (0.2, 0.3, 0.5); };
node TITLE1 { kind = CONSTANT; discrete = FALSE; title = "A {title}; // \\"quoted\\""; };
node c {
  states = (c0, c1); inputs = (, second); parents = (a, b);
  probs = // c0  c1
    (((0.1, 0.9), (0.2, 0.8), (0.3, 0.7)),       // a0
     ((0.4, 0.6), (0.55, 0.45), (0.65, 0.35)));  // a1 ;
  };
}"""

SAMPLES = {".bif": BIF, ".net": NET, ".xmlbif": XMLBIF, ".xdsl": XDSL, ".uai": UAI}
SAMPLES |= {".dsc": DSC, ".dne": DNE}
