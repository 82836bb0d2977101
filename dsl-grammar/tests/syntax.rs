use cer_grammar::ast::{Expr, ExprKind, StatementKind};
use cer_grammar::{MAX_NESTING, normalize, parse};

fn bracketed(expr: &Expr) -> String {
    match &expr.kind {
        ExprKind::Number(value) => value.to_string(),
        ExprKind::Name(name) => name.clone(),
        ExprKind::Prefix(prefix, inner) => format!("({prefix:?} {})", bracketed(inner)),
        ExprKind::Chain(first, links) => {
            let rest: String =
                links.iter().map(|(op, right)| format!(" {} {}", op.symbol(), bracketed(right))).collect();
            format!("({}{rest})", bracketed(first))
        }
        other => panic!("{other:?} is not arithmetic"),
    }
}

#[test]
fn precedence_is_pythons() {
    for (text, expected) in [
        ("a + b * c - d", "(a + (b * c) - d)"),
        ("-a ** -b ** c * d", "((Minus (a ** (Minus (b ** c)))) * d)"),
        ("a @ b // c % 2.5e1", "(a @ b // c % 25)"),
        ("not a < b <= c and d or nothing", "(((Not (a < b <= c)) and d) or nothing)"),
        ("(a + # why\n b) * true", "((a + b) * 1)"),
    ] {
        let statements = parse(&format!("let y = {text}")).unwrap();
        let StatementKind::Let(_, value) = &statements[0].kind else { panic!("not a `let`") };
        assert_eq!(bracketed(value), expected);
    }
}

#[test]
fn every_statement_parses_with_any_line_end() {
    let text = "\u{feff}use \"a#b.cer\" # é\n\ninput x: secret[2,\n 3,] in 0..1\nconst s = \"{{{ 1 + 2 }}}{\"x\"}\"\n\
                fn f(input, b) { return input[..., ::2, 1:, none][0] }\nfor i in 0 .. 2 {\n output = f(x, b=i == 1)\n}\n\
                if 1 { } else if 2 {\n}\nelse { x = 1 }\noutput y = x within 1e-3 like x";
    for end in ["\n", "\r\n", "\r"] {
        assert_eq!(parse(&normalize(&text.replace('\n', end))).unwrap().len(), 7);
    }
}

#[test]
fn errors_use_the_users_words() {
    let texts = [
        "input x secret in 0 .. 1",
        "input x: private in 0 .. 1",
        "input x: secret[3]",
        "input x: secret in 0, 1",
        "output y = x +",
        "output y = x ^ 2",
        "output y = f(x y)",
        "output y = .5",
        "output y = x[]",
        "output y = (x\noutput z = 1",
        "output y = x)",
        "output y = \"x",
        "output y = 1e999",
        "let in = 1",
        "x += 1",
        "def f(x):",
        "if x = 1 { }",
        "for i in 0 .. 3\nlet a = 1",
        "use other",
        "// note",
        "let a = 1\n3",
    ];
    let lines = texts.map(|text| {
        let error = parse(text).unwrap_err();
        format!(
            "{text:?} at {}: {error}{}",
            error.span.start,
            error.help.map(|help| format!("; {help}")).unwrap_or_default()
        )
    });
    insta::assert_snapshot!(lines.join("\n"));
}

#[test]
fn nesting_is_limited_but_length_is_not() {
    let nested =
        |open: &str, close: &str, depth| parse(&format!("let y = {}1{}", open.repeat(depth), close.repeat(depth)));
    for (open, close) in [("(", ")"), ("[", "]"), ("f(", ")"), ("x[", "]"), ("-", ""), ("2 ** ", ""), ("not ", "")] {
        assert!(nested(open, close, MAX_NESTING).is_ok(), "{open}");
        assert!(nested(open, close, 20_000).unwrap_err().message.contains("nested"), "{open}");
    }
    assert!(nested("1 + ", "[0]", 20_000).is_ok());
    assert!(parse(&format!("if 1 {{}}{}", " else if 1 {}".repeat(20_000))).is_ok());
}
