//! `purl()`: an image reference as a package URL of type `oci`.

use cel::{
    DeclarationError, Env, ExecutionError,
    common::{
        types::{CelString, STRING_TYPE},
        value::CowVal,
    },
};

const DOCKER_HUB: &str = "docker.io";

pub fn extension(env: &mut Env) -> Result<(), DeclarationError> {
    env.add_overload("purl", "purl_string", vec![STRING_TYPE], call)
}

fn call<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Result<CowVal<'b, 'v>, ExecutionError> {
    let image = args.first().and_then(|arg| arg.downcast_ref::<CelString>()).map_or("", |text| text.inner());
    let url = purl(image).map_err(|cause| ExecutionError::function_error("purl", cause))?;
    Ok(CowVal::owned(CelString::from(url)))
}

/// Every part is checked to hold only what needs no escape.
fn purl(image: &str) -> Result<String, &'static str> {
    // A result that was written with `echo` ends in a newline.
    let image = image.trim();
    if image.starts_with("pkg:") && image.contains('/') {
        return Ok(image.to_owned());
    }
    if image.is_empty() {
        return Err("the image reference is empty");
    }
    if image.starts_with("sha256:") || image.starts_with("sha512:") {
        return Err("a digest alone names no image. Write purl(name + '@' + digest)");
    }
    let image = ["docker://", "oci://"].iter().find_map(|scheme| image.strip_prefix(scheme)).unwrap_or(image);
    // A name and a digest from two such results have a newline between them.
    let (tagged, digest) = image.split_once('@').map_or((image, None), |(name, digest)| (name.trim(), Some(digest)));
    let (repository, tag) = match tagged.rsplit_once(':') {
        Some((repository, tag)) if !tag.contains('/') => (repository, Some(tag)),
        _ => (tagged, None),
    };
    let (registry, path) = match repository.split_once('/') {
        Some(("index.docker.io", path)) => (DOCKER_HUB, path),
        Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => (host, path),
        _ => (DOCKER_HUB, repository),
    };
    if !consists_of(registry, ".-:") || !path.split('/').chain(tag).all(|part| consists_of(part, "._-")) {
        return Err("the value is not an image reference, such as registry.example.com/shop/app:1.2");
    }
    let library = if registry == DOCKER_HUB && !path.contains('/') { "library/" } else { "" };
    let name = path.rsplit('/').next().unwrap_or(path);
    let version = digest.map(version).transpose()?.unwrap_or_default();
    let tag = tag.map(|tag| format!("&tag={tag}")).unwrap_or_default();
    let [name, registry, path] = [name, registry, path].map(str::to_ascii_lowercase);
    Ok(format!("pkg:oci/{name}{version}?repository_url={registry}/{library}{path}{tag}"))
}

fn version(digest: &str) -> Result<String, &'static str> {
    match digest.trim().to_ascii_lowercase().split_once(':') {
        Some((algorithm, hash)) if consists_of(algorithm, "") && consists_of(hash, "") => {
            Ok(format!("@{algorithm}%3A{hash}"))
        }
        _ => Err("what follows the @ is not a digest, such as sha256:4c1e…"),
    }
}

fn consists_of(text: &str, signs: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || signs.contains(c))
}

#[cfg(test)]
mod tests {
    use super::purl;

    #[test]
    fn every_spelling_of_an_image_gives_its_package_url() {
        let ledger = "pkg:oci/ledger@sha256%3A4c1e?repository_url=registry.example.com/shop/ledger";
        for (image, expected) in [
            ("registry.example.com/shop/ledger@sha256:4c1e", ledger),
            (" registry.example.com/shop/ledger\n@sha256:4C1E\r\n", ledger),
            ("docker://Registry.example.com/shop/ledger@sha256:4c1e", ledger),
            (ledger, ledger),
            ("registry.example.com/shop/ledger:V1.2@sha256:4c1e", &format!("{ledger}&tag=V1.2")),
            ("registry:5000/app", "pkg:oci/app?repository_url=registry:5000/app"),
            ("localhost:5000/a/b:1", "pkg:oci/b?repository_url=localhost:5000/a/b&tag=1"),
            ("localhost/app", "pkg:oci/app?repository_url=localhost/app"),
            ("debian:13", "pkg:oci/debian?repository_url=docker.io/library/debian&tag=13"),
            ("index.docker.io/debian", "pkg:oci/debian?repository_url=docker.io/library/debian"),
            ("shop/app", "pkg:oci/app?repository_url=docker.io/shop/app"),
        ] {
            assert_eq!(purl(image).as_deref(), Ok(expected), "{image}");
        }
    }

    #[test]
    fn what_is_no_image_is_refused() {
        for text in
            ["", " \n", "sha256:4c1e", "app@", "app@4c1e", "app:", "a//b", "a b", "app:1&arch=x", "https://a.example/b"]
        {
            assert!(purl(text).is_err(), "{text}");
        }
    }
}
