//! Of 10,000 damaged files, each is refused by name or changes nothing.

use std::fs;

use cer_bundle::KeyForm;
use cer_bundle::files::Bundle;
use cer_steps::keygen;
use cer_tests::damage::damage;
use cer_tests::forge::write_anew;
use cer_tests::frozen::{self, BUNDLE, KEYS_AND_CIPHERTEXTS};
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use crate::meter::frugally;

const CASES_A_FILE: u64 = 1_250;
const PARTS: [&str; 3] = ["client.json", "plan.bin", "kernels.cu"];

/// `take` is given the file as it is harmed, and says whether all is as it was. It may meet parts of the `others`.
fn assert_refused_or_harmless(
    name: &str,
    intact: &[u8],
    others: &[Vec<u8>],
    take: impl Fn(Vec<u8>) -> Result<bool, String>,
) {
    assert_eq!(take(intact.into()), Ok(true));
    let mut refused = 0;
    let mut rng = StdRng::from_seed(blake3::hash(name.as_bytes()).into());
    for case in 0..CASES_A_FILE {
        let mut bytes = intact.to_vec();
        while bytes == intact {
            damage(&mut bytes, others.choose(&mut rng).unwrap(), &mut rng);
        }
        match frugally(|| take(bytes)) {
            Ok(is_same) => assert!(is_same, "case {case} of {name} changes the result"),
            Err(refusal) => {
                assert!(refusal.contains(name), "case {case} of {name}: {refusal}");
                refused += 1;
            }
        }
    }
    println!("{name}: {refused} of {CASES_A_FILE} are refused");
    assert!(refused > CASES_A_FILE * 9 / 10);
}

#[test]
fn of_a_bundle() {
    let folder = tempfile::tempdir().unwrap();
    PARTS.iter().for_each(|part| _ = fs::copy(frozen::path("bundle").join(part), folder.path().join(part)).unwrap());
    // Another bundle's `plan.bin` is blamed on its neighbours, in words that name it.
    let others = ["split/plan.bin", "split/kernels.cu", "bootstrap/client.json", "query.ct"].map(frozen::bytes);
    for part in PARTS {
        let path = folder.path().join(part);
        let intact = frozen::bytes(&format!("bundle/{part}"));
        assert_refused_or_harmless(part, &intact, &others, |bytes| {
            write_anew(&path, &bytes);
            Bundle::read(folder.path()).map(|bundle| bundle == *BUNDLE).map_err(|refusal| refusal.to_string())
        });
        write_anew(&path, &intact);
    }
}

#[test]
fn of_keys_and_ciphertexts() {
    let mut strangers = [Vec::new(), Vec::new(), Vec::new()];
    keygen::write(&BUNDLE.spec, KeyForm::All, strangers.each_mut().map(|file| file as _), &|_, _| {}).unwrap();
    // Another's public key is a sound one: what it encrypts is refused, by `run`.
    let [secret, _, eval] = strangers;
    for name in KEYS_AND_CIPHERTEXTS {
        // And a secret key serves for a public one.
        let keeps = |other: &&str| *other != name && (name, *other) != ("keys/public.key", "keys/secret.key");
        let mut others: Vec<_> = KEYS_AND_CIPHERTEXTS.into_iter().filter(keeps).map(frozen::bytes).collect();
        others.extend((name != "keys/public.key").then(|| secret.clone()).into_iter().chain([eval.clone()]));
        let expected = frozen::take(name, frozen::bytes(name)).unwrap();
        assert_refused_or_harmless(name, &frozen::bytes(name), &others, |bytes| {
            frozen::take(name, bytes).map(|found| found == expected).map_err(|refusal| format!("{refusal:#}"))
        });
    }
}
