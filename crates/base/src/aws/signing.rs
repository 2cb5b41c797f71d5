//! Signature Version 4: in the headers of a request, or in the URL that MSK takes as a token.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use aws_sigv4::http_request::{
    SignableBody, SignableRequest, SignatureLocation, SigningInstructions, SigningSettings, sign,
};
use aws_sigv4::sign::v4::SigningParams;
use reqwest::header::HeaderValue;
use reqwest::{Method, Request};
use url::Url;

use super::AwsIdentity;
use crate::{Context, Result, Secret};

const MSK_TOKEN_LIFETIME: Duration = Duration::from_secs(900);

/// For SASL OAUTHBEARER.
#[derive(Clone, Debug)]
pub struct MskToken {
    pub token: Secret,
    pub expires_at_ms: i64,
}

impl AwsIdentity {
    pub async fn sign(&self, request: &mut Request, service: &str) -> Result<()> {
        let signature =
            self.signature(request, service, SigningSettings::default(), SystemTime::now()).await?;
        for header in signature.into_parts().0 {
            let mut value =
                HeaderValue::from_str(header.value()).or_invalid("the AWS credentials")?;
            value.set_sensitive(header.sensitive());
            request.headers_mut().insert(header.name(), value);
        }
        Ok(())
    }

    /// Proves this identity to an MSK cluster in its region. Nothing is sent to make it.
    pub async fn msk_iam_token(&self) -> Result<MskToken> {
        let region = self.region().await;
        let url = format!("https://kafka.{region}.amazonaws.com/?Action=kafka-cluster%3AConnect");
        let mut url = Url::parse(&url).or_invalid(format_args!("the region '{region}'"))?;
        let mut settings = SigningSettings::default();
        settings.signature_location = SignatureLocation::QueryParams;
        settings.expires_in = Some(MSK_TOKEN_LIFETIME);
        let now = SystemTime::now();
        let signature = self
            .signature(&Request::new(Method::GET, url.clone()), "kafka-cluster", settings, now)
            .await?;
        url.query_pairs_mut().extend_pairs(signature.params()).append_pair("User-Agent", "frazil");

        // The token dies with the credentials that signed it.
        let expiry =
            self.credentials().await?.expiry().into_iter().fold(now + MSK_TOKEN_LIFETIME, Ord::min);
        Ok(MskToken {
            token: Secret::new(base64_simd::URL_SAFE_NO_PAD.encode_to_string(url.as_str())),
            expires_at_ms: expiry.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64,
        })
    }

    async fn signature(
        &self,
        request: &Request,
        service: &str,
        settings: SigningSettings,
        time: SystemTime,
    ) -> Result<SigningInstructions> {
        let unsignable = "cannot sign a request to AWS";
        let identity = self.credentials().await?.into();
        let region = self.region().await;
        let params = SigningParams::builder().identity(&identity).region(region).name(service);
        let params = params.time(time).settings(settings).build().or_internal(unsignable)?;
        let headers = request.headers().iter();
        let headers =
            headers.filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let body = SignableBody::Bytes(
            request.body().and_then(|body| body.as_bytes()).unwrap_or_default(),
        );
        let signable =
            SignableRequest::new(request.method().as_str(), request.url().as_str(), headers, body);
        Ok(sign(signable.or_internal(unsignable)?, &params.into())
            .or_internal(unsignable)?
            .into_parts()
            .0)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::aws::tests::settings;

    #[tokio::test]
    async fn an_msk_token_is_a_presigned_connect_url() {
        let token = AwsIdentity::new(settings(None)).msk_iam_token().await.unwrap().token;
        let url = base64_simd::URL_SAFE_NO_PAD.decode_to_vec(token.expose()).unwrap();
        let url = Url::parse(&String::from_utf8(url).unwrap()).unwrap();
        let query: BTreeMap<_, _> = url.query_pairs().collect();
        assert_eq!(url.host_str(), Some("kafka.eu-west-1.amazonaws.com"));
        assert_eq!(query["Action"], "kafka-cluster:Connect");
        assert_eq!(query["X-Amz-Expires"], "900");
        assert!(query["X-Amz-Credential"].ends_with("/eu-west-1/kafka-cluster/aws4_request"));
        assert_eq!(query["X-Amz-Signature"].len(), 64);
    }
}
